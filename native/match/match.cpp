#include "match/match.h"

#include "match/search.hpp"

#include <algorithm>

using namespace topomap::match;

namespace {

// Starting a thread takes as long as placing a few ranks.
constexpr int32_t kMinRanksPerThread = 16;

} // namespace

int topomap_match(const topomap_match_graph *graph, const topomap_match_tree *tree, const int32_t *within,
                  const topomap_match_options *options, int32_t *slot) {
    return guarded([&] {
        require(options->effort >= TOPOMAP_MATCH_FAST && options->effort <= TOPOMAP_MATCH_BEST);
        Monitor monitor(*options);
        Workers workers(std::min(options->threads, graph->ranks / kMinRanksPerThread));
        const Tree machine(*tree);
        const Confinement confinement(machine, within, graph->ranks);
        const Flows flows = read_flows(*graph, workers);
        const Placement placement = search(flows, {machine, confinement, workers, monitor},
                                           static_cast<topomap_match_effort>(options->effort), Random(options->seed));
        std::copy(placement.begin(), placement.end(), slot);
    });
}
