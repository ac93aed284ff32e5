#include "match/bisect.hpp"

#include "match/coarsen.hpp"
#include "match/two_way.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace topomap::match {
namespace {

constexpr Vertex kCoarsestVertices = 24;
// Clusters stay below this fraction of the graph, so that the coarsest graph can still be balanced.
constexpr int32_t kMinClusters = 10;
// Smaller halves are not worth handing to another thread.
constexpr Vertex kMinParallelVertices = 256;

struct Bisection {
    Partition side;
    Weight cut = 0;
    TwoWayRefiner::Balance balance{};

    bool beats(const Bisection &other) const {
        const auto miss = [](const Bisection &b) { return std::max(std::abs(b.balance.surplus), b.balance.tolerance); };
        return other.side.empty() || std::pair(miss(*this), cut) < std::pair(miss(other), other.cut);
    }
};

/// A cut can be straightened only by a run of moves about as long as it is.
int patience(const Graph &graph) {
    return 4 + static_cast<int>(2 * std::sqrt(graph.vertices()));
}

int32_t tolerance(const Graph &graph, bool is_finest) {
    const int32_t largest = *std::max_element(graph.size.begin(), graph.size.end());
    return is_finest ? largest / 2 : largest;
}

void refine(const Graph &graph, Bisection &bisection, bool is_finest) {
    const Partition unpinned;
    bisection.balance.tolerance = tolerance(graph, is_finest);
    bisection.cut -= TwoWayRefiner(graph, bisection.side, unpinned)
                         .refine({0, 1}, span_of(identity(graph.vertices())), bisection.balance, patience(graph));
}

/// Starts side 0 from one vertex. The refiner's search for balance then grows it greedily.
Bisection grow(const Graph &graph, int32_t target, bool is_finest, Random &random) {
    const Vertex seed = random.below(graph.vertices());
    Bisection grown{Partition(graph.vertices(), 1), 0, {graph.size[seed] - target, 0}};
    grown.side[seed] = 0;
    for (const Arc arc : graph.around(seed))
        grown.cut += arc.weight;
    refine(graph, grown, is_finest);
    return grown;
}

Bisection bisect(const Graph &graph, int32_t target, bool is_finest, Random &random, const Monitor &monitor) {
    monitor.check();
    if (graph.vertices() <= kCoarsestVertices)
        return grow(graph, target, is_finest, random);
    const Coarsening coarse = coarsen(graph, std::max(2, total_size(graph) / kMinClusters), random);
    if (!shrank(graph, coarse.graph))
        return grow(graph, target, is_finest, random);
    Bisection bisection = bisect(coarse.graph, target, false, random, monitor);
    bisection.side = coarse.project(bisection.side);
    refine(graph, bisection, is_finest);
    return bisection;
}

} // namespace

Partition bisect_recursively(const Graph &graph, Span<int32_t> sizes, int tries, Random random, Workers &workers,
                             const Monitor &monitor) {
    if (sizes.size() == 1 || graph.vertices() == 0)
        return Partition(graph.vertices(), 0);

    const Block middle = sizes.size() / 2;
    const std::array<Span<int32_t>, 2> halves{{{sizes.begin(), &sizes[middle]}, {&sizes[middle], sizes.end()}}};
    const auto sum = [](Span<int32_t> some) { return std::accumulate(some.begin(), some.end(), int64_t{0}); };
    const auto target = static_cast<int32_t>(total_size(graph) * sum(halves[0]) / sum(sizes));
    Bisection best;
    for (int attempt = 0; attempt < tries; ++attempt)
        if (Bisection next = bisect(graph, target, true, random, monitor); next.beats(best))
            best = std::move(next);
    if (sizes.size() == 2)
        return std::move(best.side);

    const Members members(best.side, 2);
    Partition partition(graph.vertices());
    const auto split_half = [&](int side) {
        const Partition inner = bisect_recursively(subgraph(graph, best.side, members, side), halves[side], tries,
                                                   random.fork(side), workers, monitor);
        for (const Vertex v : members.of(side))
            partition[v] = side * middle + inner[members.position(v)];
    };
    if (graph.vertices() >= kMinParallelVertices) {
        workers.for_each(2, split_half);
    } else {
        split_half(0);
        split_half(1);
    }
    return partition;
}

} // namespace topomap::match
