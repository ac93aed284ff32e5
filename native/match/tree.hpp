#pragma once

#include "match/graph.hpp"
#include "match/match.h"

namespace topomap::match {

using Slot = int32_t;

/// The slot of each vertex.
using Placement = std::vector<Slot>;

/// A vertex of the machine's tree, with all that lies below it.
using Branch = int32_t;

struct Price {
    double per_byte;
    double per_message;

    double of(double bytes, double messages) const { return bytes * per_byte + messages * per_message; }
};

struct SlotRange {
    Slot first;
    Slot end;

    int32_t size() const { return end - first; }
    bool holds(Slot slot) const { return first <= slot && slot < end; }
    bool holds(SlotRange other) const { return first <= other.first && other.end <= end; }
};

/// The machine. Chains of only children are skipped, so a branch is either one slot or has several children.
class Tree {
public:
    /// Throws if the tree is malformed.
    explicit Tree(const topomap_match_tree &tree);

    Branch root() const { return root_; }
    Branch branches() const { return static_cast<Branch>(slots_.size()); }
    Span<Branch> children(Branch branch) const { return span_of(children_[branch]); }
    SlotRange slots(Branch branch) const { return slots_[branch]; }
    Price price(Branch branch) const { return price_[branch]; }

    /// The most levels of choice from here down: 0 for a slot, and 1 where all children are slots.
    int height(Branch branch) const { return height_[branch]; }

    /// The lowest branch that holds this slot and others.
    Branch group(Slot slot) const { return group_[slot]; }

    /// Where the paths to two different slots part.
    Branch meeting(Slot a, Slot b) const {
        Branch branch = group_[a];
        while (!slots_[branch].holds(b))
            branch = parent_[branch];
        return branch;
    }

    /// Prepares for calls of `meeting` from the slot `soon`, which was the slot `later` of an earlier call.
    void prefetch(Slot soon, Slot later) const {
        __builtin_prefetch(&group_[later]);
        const Branch branch = group_[soon];
        if (branch == kNone)
            return;
        __builtin_prefetch(&slots_[branch]);
        __builtin_prefetch(&parent_[branch]);
        __builtin_prefetch(&price_[branch]);
    }

    /// The position among the children of `branch` of the one that holds `slot`.
    Block child_holding(Branch branch, Slot slot) const;

    /// What a flow saves by staying inside one child of `branch`, on average over the children. Never negative.
    Price saving(Branch branch) const;

private:
    void number_slots(const topomap_match_tree &tree);
    void link_branches(const topomap_match_tree &tree);

    Branch root_ = 0;
    std::vector<Branch> parent_;
    std::vector<std::vector<Branch>> children_;
    std::vector<SlotRange> slots_;
    std::vector<Price> price_;
    std::vector<int> height_;
    std::vector<Branch> group_;
};

} // namespace topomap::match
