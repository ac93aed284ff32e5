#include "match/grid/detect.hpp"

#include "match/grid/diagonals.hpp"
#include "match/grid/lattice.hpp"
#include "match/weight_class.hpp"

namespace topomap::match {
namespace {

// That of an 81-point stencil.
constexpr int64_t kMaxMeanDegree = 80;
// Removing diagonals takes a while, and a true stencil needs it once.
constexpr int kMaxDiagonalTries = 2;

/// Ever larger sets of the heaviest edges, from just enough to connect the graph.
std::vector<StrongEdges> candidates(const Graph &graph) {
    std::vector<int64_t> count(kWeightClasses);
    for (const Arc arc : graph.arcs)
        ++count[weight_class(arc.weight)];
    std::vector<StrongEdges> sets;
    int64_t arcs = 0;
    for (int32_t lightest = kWeightClasses - 1; lightest > 0; --lightest) {
        arcs += count[lightest];
        if (count[lightest] > 0 && arcs / 2 >= graph.vertices() - 1 && arcs <= kMaxMeanDegree * graph.vertices())
            sets.push_back({graph, lightest_in(lightest), arcs});
    }
    return sets;
}

} // namespace

std::optional<Grid> detect_grid(const Graph &graph, Workers &workers, const Monitor &monitor) {
    const std::vector<StrongEdges> sets = candidates(graph);
    for (const StrongEdges &edges : sets) {
        monitor.check();
        if (std::optional<Grid> grid = recognise_lattice(edges, graph, workers))
            return grid;
    }
    int tries = 0;
    for (const StrongEdges &edges : sets) {
        if (!may_have_diagonals(edges) || ++tries > kMaxDiagonalTries)
            continue;
        const Graph straight = without_diagonals(edges, workers, monitor);
        const StrongEdges all{straight, 0, static_cast<int64_t>(straight.arcs.size())};
        if (std::optional<Grid> grid = recognise_lattice(all, graph, workers))
            return grid;
    }
    return std::nullopt;
}

} // namespace topomap::match
