#pragma once

#include "match/blocks.hpp"
#include "match/monitor.hpp"
#include "match/random.hpp"

namespace topomap::match {

struct Cooling {
    int sweeps;
    double heat; // the first temperature, where 1 about melts the boundaries between blocks
};

/// Simulated annealing of the cut among all blocks. Sizes end close to their targets, but not exact.
void anneal(const Graph &graph, const Blocks &blocks, Partition &partition, Cooling cooling, Random &random,
            const Monitor &monitor);

} // namespace topomap::match
