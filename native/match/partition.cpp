#include "match/partition.hpp"

#include "match/bisect.hpp"
#include "match/pairwise.hpp"
#include "match/pins.hpp"
#include "match/rebalance.hpp"

namespace topomap::match {

Partition Partitioner::split(const Graph &graph, Random random) const {
    Partition partition =
        bisect_recursively(graph, span_of(blocks_.size), effort_.bisection_tries, random, workers_, monitor_);
    obey_pins(blocks_, partition);
    rebalance(graph, blocks_, partition, monitor_);
    refine_pairs(graph, blocks_, partition, effort_.pairwise_rounds, monitor_);
    return partition;
}

} // namespace topomap::match
