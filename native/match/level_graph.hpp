#pragma once

#include "match/flows.hpp"
#include "match/random.hpp"

namespace topomap::match {

/// One graph whose cuts stand for the cost of parting the flows at `price` for each unit of weight.
///
/// Vertices without edges are added up to `vertices`, one for each slot that will stay empty. Small cliques are
/// listed, and a large one is replaced by a sparse random graph with about the same cuts. `equal_blocks` promises that
/// all blocks will have one size, which lets a clique of most of the vertices be traded for a smaller one.
Graph level_graph(const Flows &flows, Price price, Vertex vertices, bool equal_blocks, Random random);

} // namespace topomap::match
