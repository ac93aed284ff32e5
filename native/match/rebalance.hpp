#pragma once

#include "match/blocks.hpp"
#include "match/monitor.hpp"

namespace topomap::match {

/// Gives every block its exact size, along the cheapest chains of moves from full blocks to short ones.
/// Vertices have size 1, and pinned ones are in their blocks already.
void rebalance(const Graph &graph, const Blocks &blocks, Partition &partition, const Monitor &monitor);

} // namespace topomap::match
