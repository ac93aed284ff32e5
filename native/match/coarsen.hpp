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

    /// The same partition on this graph, for one that splits no cluster.
    Partition restrict(const Partition &fine) const;
};

/// Merges strongly joined vertices into clusters of at most `max_size` ranks, about halving the graph.
/// Unless `apart` is empty, vertices in different blocks of it are never merged.
Coarsening coarsen(const Graph &graph, int32_t max_size, const Partition &apart, Random &random);

/// Whether coarsening still removes enough vertices to be worth a level.
bool shrank(const Graph &fine, const Graph &coarse);

/// One vertex for each block, and one edge for all those between two blocks.
Graph contract(const Graph &graph, const Partition &partition, Block blocks);

} // namespace topomap::match
