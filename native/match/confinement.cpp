#include "match/confinement.hpp"

#include "match/monitor.hpp"

#include <algorithm>

namespace topomap::match {
namespace {

/// Returns how many ranks are confined to the branch or a part of it. `confined` counts by the branches as named,
/// where a skipped one stands just before the branch that replaces it.
int32_t require_room(const Tree &tree, Branch branch, const std::vector<int32_t> &confined) {
    int32_t count = confined[branch];
    const SlotRange slots = tree.slots(branch);
    for (Branch above = branch - 1; above >= 0 && slots.holds(tree.slots(above)); --above)
        count += confined[above];
    for (const Branch child : tree.children(branch))
        count += require_room(tree, child, confined);
    require(count <= slots.size(), TOPOMAP_MATCH_INFEASIBLE);
    return count;
}

} // namespace

Confinement::Confinement(const Tree &tree, const int32_t *within, int32_t ranks) : tree_(tree) {
    const SlotRange everywhere = tree.slots(tree.root());
    require(ranks <= everywhere.size(), TOPOMAP_MATCH_INFEASIBLE);
    if (!within)
        return;
    std::vector<int32_t> confined(tree.branches());
    for (int32_t rank = 0; rank < ranks; ++rank) {
        require(within[rank] >= 0 && within[rank] < tree.branches());
        ++confined[within[rank]];
        allowed_.push_back(tree.slots(within[rank]));
    }
    require_room(tree, tree.root(), confined);
    if (std::all_of(allowed_.begin(), allowed_.end(), [&](SlotRange slots) { return slots.holds(everywhere); }))
        allowed_.clear();
}

bool Confinement::allows(const Flows &flows, const Placement &placement) const {
    for (Vertex v = 0; v < flows.vertices(); ++v)
        if (!allows(flows.rank[v], placement[v]))
            return false;
    return true;
}

Partition Confinement::pins(const Flows &flows, Branch branch) const {
    Partition pinned;
    for (Vertex v = 0; binds_any() && v < flows.vertices(); ++v) {
        const SlotRange allowed = allowed_[flows.rank[v]];
        if (!allowed.holds(tree_.slots(branch))) {
            pinned.resize(flows.vertices(), kNone);
            pinned[v] = tree_.child_holding(branch, allowed.first);
        }
    }
    return pinned;
}

} // namespace topomap::match
