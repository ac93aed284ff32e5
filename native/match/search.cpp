#include "match/search.hpp"

#include "match/cost.hpp"

namespace topomap::match {
namespace {

Placement descend(const Flows &flows, Branch branch, const Setting &setting, const Effort &effort, Random random) {
    const Tree &tree = setting.tree;
    Placement placement(flows.vertices(), tree.slots(branch).first);
    if (tree.height(branch) == 0 || placement.empty())
        return placement;
    const Partition child_of = divide_among_children(flows, branch, setting, effort, random);
    const Span<Branch> children = tree.children(branch);
    if (tree.height(branch) == 1) {
        for (Vertex v = 0; v < flows.vertices(); ++v)
            placement[v] += child_of[v];
        setting.monitor.advance(static_cast<double>(flows.vertices()) / tree.slots(tree.root()).size());
        return placement;
    }
    const Members members(child_of, children.size());
    setting.workers.for_each(children.size(), [&](Block child) {
        const Placement inner = descend(flows_inside(flows, child_of, members, child), children[child], setting, effort,
                                        random.fork(child + 2));
        for (const Vertex v : members.of(child))
            placement[v] = inner[members.position(v)];
    });
    return placement;
}

} // namespace

Placement search(const Flows &flows, const Setting &setting, topomap_match_effort effort, Random random) {
    const Flows local = renumbered(flows, breadth_first_order(flows.graph), setting.workers);
    const Placement found = descend(local, setting.tree.root(), setting, kEfforts[effort], random);
    Placement placement(found.size());
    for (Vertex v = 0; v < local.vertices(); ++v)
        placement[local.rank[v]] = found[v];

    const Placement in_order = identity(flows.vertices());
    const auto cost = [&](const Placement &some) { return placement_cost(flows, setting.tree, some, setting.workers); };
    return setting.confinement.allows(flows, in_order) && !is_cheaper(cost(placement), cost(in_order)) ? in_order
                                                                                                       : placement;
}

} // namespace topomap::match
