#pragma once

#include "match/graph.hpp"
#include "match/monitor.hpp"
#include "match/random.hpp"
#include "match/workers.hpp"

namespace topomap::match {

/// Splits the graph into blocks of the given sizes by recursive multilevel bisection, keeping the best of `tries` at
/// each split. The sizes add up to the graph's, and are met to within a few of its largest vertices.
Partition bisect_recursively(const Graph &graph, Span<int32_t> sizes, int tries, Random random, Workers &workers,
                             const Monitor &monitor);

} // namespace topomap::match
