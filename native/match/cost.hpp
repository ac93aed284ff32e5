#pragma once

#include "match/flows.hpp"

namespace topomap::match {

/// Costs that differ by less than this share are equal but for rounding.
constexpr double kCostTolerance = 1e-12;

inline bool is_cheaper(double cost, double than) {
    return cost < than * (1 - kCostTolerance);
}

/// The total cost of the flows. Cliques are counted, not listed.
double placement_cost(const Flows &flows, const Tree &tree, const Placement &placement, Workers &workers);

/// The cost of the flows between different blocks, at a price for each unit of weight.
double cut_cost(const Flows &flows, Price price, const Partition &partition, Block blocks);

} // namespace topomap::match
