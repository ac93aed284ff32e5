#pragma once

#include "match/blocks.hpp"
#include "match/monitor.hpp"

namespace topomap::match {

/// Improves the cut between each two blocks that share much of their boundary. Sizes do not change.
void refine_pairs(const Graph &graph, const Blocks &blocks, Partition &partition, int rounds, const Monitor &monitor);

} // namespace topomap::match
