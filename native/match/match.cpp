#include "match/match.h"

#include "match/grid/detect.hpp"
#include "match/grid/stencil.hpp"
#include "match/search.hpp"

#include <algorithm>

using namespace topomap::match;

namespace {

// Starting a thread takes as long as placing a few ranks.
constexpr int32_t kMinRanksPerThread = 16;

int useful_threads(const topomap_match_graph &graph, const topomap_match_options &options) {
    return std::min(options.threads, graph.ranks / kMinRanksPerThread);
}

} // namespace

int topomap_match(const topomap_match_graph *graph, const topomap_match_tree *tree, const int32_t *within,
                  const topomap_match_options *options, int32_t *slot) {
    return guarded([&] {
        require(options->effort >= TOPOMAP_MATCH_FAST && options->effort <= TOPOMAP_MATCH_BEST);
        Monitor monitor(*options);
        Workers workers(useful_threads(*graph, *options));
        const Tree machine(*tree);
        const Confinement confinement(machine, within, graph->ranks);
        const Flows flows = read_flows(*graph, workers);
        const Placement placement =
            search(flows, {machine, confinement, workers, monitor}, kEfforts[options->effort], Random(options->seed));
        std::copy(placement.begin(), placement.end(), slot);
    });
}

int topomap_match_detect_grid(const topomap_match_graph *graph, const topomap_match_options *options,
                              topomap_match_grid *grid, int32_t *cell) {
    return guarded([&] {
        *grid = {};
        Workers workers(useful_threads(*graph, *options));
        const Flows flows = read_flows(*graph, workers);
        const std::optional<Grid> found = detect_grid(flows.graph, workers, Monitor(*options));
        if (!found)
            return;
        grid->axes = found->dimensions();
        grid->share = Stencil(flows, *found, workers).share();
        for (int axis = 0; axis < grid->axes; ++axis) {
            grid->side[axis] = found->axes[axis].side;
            grid->periodic[axis] = found->axes[axis].periodic;
        }
        for (int32_t index = 0; index < graph->ranks; ++index)
            cell[found->vertex_at[index]] = index;
    });
}
