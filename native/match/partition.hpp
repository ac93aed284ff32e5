#pragma once

#include "match/blocks.hpp"
#include "match/effort.hpp"
#include "match/monitor.hpp"
#include "match/random.hpp"
#include "match/workers.hpp"

namespace topomap::match {

/// Splits a graph of single ranks into blocks of exact sizes with a small cut.
Partition partition_graph(const Graph &graph, const Blocks &blocks, const LevelEffort &effort, Random random,
                          Workers &workers, const Monitor &monitor);

} // namespace topomap::match
