// A placement that can be changed by exchanging the ranks of two branches.
#pragma once

#include "match/network/machine.hpp"

#include <vector>

namespace topomap::match::network {

class Seating {
public:
    Seating(Placement slots, int slot_count);

    const Placement &slots() const { return slots_; }
    Slot slot_of(int rank) const { return slots_[rank]; }
    /// kNone for an empty slot.
    int rank_at(Slot slot) const { return ranks_[slot]; }

    /// The two runs of `count` slots must not overlap.
    void exchange(Slot a, Slot b, int count);

private:
    Placement slots_;
    std::vector<int> ranks_;
};

/// A number for each vertex, equal where two branches can exchange their ranks slot by slot at no cost inside them.
/// A branch to which, or into which, a rank is tied by `within` has a number of its own. `within` may be null.
std::vector<int> kinds_of_branches(const Machine &machine, const int32_t *within, int ranks);

} // namespace topomap::match::network
