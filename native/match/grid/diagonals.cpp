#include "match/grid/diagonals.hpp"

#include <algorithm>

namespace topomap::match {
namespace {

constexpr int64_t kSampledVertices = 64;
constexpr int32_t kSmallestNeighbourhood = 2 * 2;
constexpr int32_t kLargestNeighbourhood = 3 * 3 * 3 * 3;
// Each task keeps a mark for every vertex.
constexpr int kMaxTasks = 8;

/// A vertex and its neighbours form a box whose sides are 3, or 2 at the border.
bool is_box_volume(int32_t volume) {
    if (volume < kSmallestNeighbourhood || volume > kLargestNeighbourhood)
        return false;
    for (const int32_t side : {2, 3})
        while (volume % side == 0)
            volume /= side;
    return volume == 1;
}

template <class Keep>
Graph filtered(const Graph &graph, const Keep &keep) {
    Graph result;
    for (Vertex v = 0; v < graph.vertices(); ++v) {
        for (const Arc &arc : graph.around(v))
            if (keep(arc))
                result.arcs.push_back(arc);
        result.close_vertex(1);
    }
    return result;
}

/// Calls `visit(v, arc_to)` for each vertex, where `arc_to[w]` is the arc from v to w, or null.
template <class Visit>
void for_each_marked(const Graph &graph, Workers &workers, const Monitor &monitor, const Visit &visit) {
    const int64_t tasks = std::min(workers.threads(), kMaxTasks), vertices = graph.vertices();
    workers.for_each(static_cast<int>(tasks), [&](int task) {
        std::vector<const Arc *> arc_to(vertices);
        for (Vertex v = vertices * task / tasks; v < vertices * (task + 1) / tasks; ++v) {
            monitor.check();
            for (const Arc &arc : graph.around(v))
                arc_to[arc.to] = &arc;
            visit(v, arc_to);
            for (const Arc &arc : graph.around(v))
                arc_to[arc.to] = nullptr;
        }
    });
}

} // namespace

bool may_have_diagonals(const StrongEdges &edges) {
    for (int64_t sample = 0; sample < kSampledVertices; ++sample) {
        const Span<Arc> arcs = edges.graph.around(sample * edges.graph.vertices() / kSampledVertices);
        const auto is_strong = [&](Arc arc) { return arc.weight >= edges.threshold; };
        if (!is_box_volume(1 + static_cast<int32_t>(std::count_if(arcs.begin(), arcs.end(), is_strong))))
            return false;
    }
    return true;
}

// The overlap of two neighbourhoods, as a share of their sizes, shrinks with each axis on which their centres differ.
// So a diagonal, and only a diagonal, has a detour of two edges that both overlap more.
Graph without_diagonals(const StrongEdges &edges, Workers &workers, const Monitor &monitor) {
    const Graph graph = filtered(edges.graph, [&](Arc arc) { return arc.weight >= edges.threshold; });
    const auto index = [&](const Arc &arc) { return &arc - graph.arcs.data(); };
    const auto is_small = [&](Vertex v) { return graph.around(v).size() < kLargestNeighbourhood; };

    std::vector<float> overlap(graph.arcs.size());
    for_each_marked(graph, workers, monitor, [&](Vertex v, const std::vector<const Arc *> &arc_to) {
        for (const Arc &arc : graph.around(v)) {
            if (!is_small(arc.to))
                continue;
            int32_t shared = 2;
            for (const Arc onward : graph.around(arc.to))
                shared += arc_to[onward.to] != nullptr;
            const double sizes = (graph.around(v).size() + 1.0) * (graph.around(arc.to).size() + 1.0);
            overlap[index(arc)] = static_cast<float>(shared * shared / sizes);
        }
    });

    std::vector<char> is_diagonal(graph.arcs.size());
    for_each_marked(graph, workers, monitor, [&](Vertex v, const std::vector<const Arc *> &arc_to) {
        for (const Arc &arc : graph.around(v)) {
            const Span<Arc> onwards = graph.around(arc.to);
            const auto is_detour = [&](const Arc &leg) {
                return arc_to[leg.to] &&
                       std::min(overlap[index(leg)], overlap[index(*arc_to[leg.to])]) > overlap[index(arc)];
            };
            if (is_small(arc.to) && std::any_of(onwards.begin(), onwards.end(), is_detour))
                is_diagonal[index(arc)] = 1;
        }
    });
    return filtered(graph, [&](const Arc &arc) { return !is_diagonal[index(arc)]; });
}

} // namespace topomap::match
