#pragma once

#include "match/flows.hpp"

namespace topomap::match {

/// The slots that each rank may take.
class Confinement {
public:
    /// `within` is a branch for each rank, or null. Throws unless all ranks can be placed.
    Confinement(const Tree &tree, const int32_t *within, int32_t ranks);

    bool binds_any() const { return !allowed_.empty(); }
    bool allows(int32_t rank, Slot slot) const { return allowed_.empty() || allowed_[rank].holds(slot); }
    bool allows(const Flows &flows, const Placement &placement) const;

    /// For each vertex the child of `branch` that it must enter, or kNone. Empty if all are free.
    Partition pins(const Flows &flows, Branch branch) const;

private:
    const Tree &tree_;
    std::vector<SlotRange> allowed_; // by rank; empty if all are free
};

} // namespace topomap::match
