#pragma once

#include "match/blocks.hpp"
#include "match/effort.hpp"
#include "match/monitor.hpp"
#include "match/random.hpp"
#include "match/workers.hpp"

namespace topomap::match {

/// Splits a graph of single ranks into blocks of exact sizes with a small cut.
class Partitioner {
public:
    Partitioner(const Blocks &blocks, const Effort &effort, Workers &workers, const Monitor &monitor)
        : blocks_(blocks), effort_(effort), workers_(workers), monitor_(monitor) {}

    Partition split(const Graph &graph, Random random) const;

private:
    const Blocks &blocks_;
    const Effort &effort_;
    Workers &workers_;
    const Monitor &monitor_;
};

} // namespace topomap::match
