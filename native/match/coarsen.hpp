#pragma once

#include "match/graph.hpp"
#include "match/random.hpp"

namespace topomap::match {

/// A smaller graph, each of whose vertices is a cluster of the vertices of a finer one.
struct Coarsening {
    Graph graph;
    Partition cluster; // of each finer vertex

    /// The same partition on the finer graph.
    Partition project(const Partition &coarse) const;
};

/// Merges strongly joined vertices into clusters of at most `max_size` ranks. That about halves a sparse graph, and
/// shrinks a dense one further.
Coarsening coarsen(const Graph &graph, int32_t max_size, Random &random);

/// Whether coarsening still removes enough vertices to be worth a level.
bool shrank(const Graph &fine, const Graph &coarse);

/// One vertex for each block, and one edge for all those between two blocks.
Graph contract(const Graph &graph, const Partition &partition, Block blocks);

} // namespace topomap::match
