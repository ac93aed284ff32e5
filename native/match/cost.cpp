#include "match/cost.hpp"

#include <algorithm>
#include <map>
#include <mutex>

namespace topomap::match {
namespace {

constexpr Vertex kVerticesAhead = 4;

double pairs_among(double count) {
    return count * (count - 1) / 2;
}

/// The cost of a clique whose members have the sorted slots `taken`.
double clique_cost(const Flows &flows, const Clique &clique, const Tree &tree, Span<Slot> taken) {
    if (taken.size() < 2)
        return 0;
    const Branch branch = tree.meeting(taken[0], taken[taken.size() - 1]);
    double parting = pairs_among(taken.size()), below = 0;
    for (const Slot *next = taken.begin(); next != taken.end();) {
        const Branch child = tree.children(branch)[tree.child_holding(branch, *next)];
        const Span<Slot> inside{next, std::lower_bound(next, taken.end(), tree.slots(child).end)};
        parting -= pairs_among(inside.size());
        below += clique_cost(flows, clique, tree, inside);
        next = inside.end();
    }
    return below + parting * flows.in_units(tree.price(branch)).of(clique.bytes, clique.messages);
}

double arcs_cost(const Flows &flows, const Tree &tree, const Placement &placement, Vertex begin, Vertex end) {
    double for_bytes = 0, for_messages = 0;
    for (Vertex v = begin; v < end; ++v) {
        tree.prefetch(placement[std::min(v + kVerticesAhead, end - 1)],
                      placement[std::min(v + 2 * kVerticesAhead, end - 1)]);
        for (const Arc &arc : flows.graph.around(v)) {
            __builtin_prefetch(&placement[flows.graph.soon_after(arc)]);
            const Price price = tree.price(tree.meeting(placement[v], placement[arc.to]));
            for_bytes += price.per_byte * arc.weight;
            for_messages += price.per_message * flows.messages_on(arc);
        }
    }
    return (for_bytes * flows.byte_unit + for_messages * flows.message_unit) / 2;
}

} // namespace

double placement_cost(const Flows &flows, const Tree &tree, const Placement &placement, Workers &workers) {
    std::map<int64_t, double> by_range; // added up in order, so that rounding does not depend on the threads
    std::mutex mutex;
    workers.for_ranges(flows.vertices(), [&](int64_t begin, int64_t end) {
        const double cost = arcs_cost(flows, tree, placement, begin, end);
        const std::lock_guard<std::mutex> lock(mutex);
        by_range[begin] = cost;
    });
    double total = 0;
    for (const auto &range : by_range)
        total += range.second;

    std::vector<Slot> taken;
    for (const Clique &clique : flows.cliques) {
        taken.clear();
        for (const Vertex member : clique.members)
            taken.push_back(placement[member]);
        std::sort(taken.begin(), taken.end());
        total += clique_cost(flows, clique, tree, span_of(taken));
    }
    return total;
}

double cut_cost(const Flows &flows, Price price, const Partition &partition, Block blocks) {
    double messages = 0;
    if (!flows.messages.empty())
        for (Vertex v = 0; v < flows.vertices(); ++v)
            for (const Arc &arc : flows.graph.around(v))
                messages += partition[v] != partition[arc.to] ? flows.messages_on(arc) : 0;
    double total = price.of(cut_weight(flows.graph, partition), messages / 2);

    std::vector<int32_t> seen(blocks);
    for (const Clique &clique : flows.cliques) {
        double parting = pairs_among(static_cast<double>(clique.members.size()));
        for (const Vertex member : clique.members)
            parting -= seen[partition[member]]++;
        for (const Vertex member : clique.members)
            seen[partition[member]] = 0;
        total += parting * price.of(clique.bytes, clique.messages);
    }
    return total;
}

} // namespace topomap::match
