#pragma once

#include "match/network/assignment.hpp"
#include "match/network/budget.hpp"

namespace topomap::match::network {

/// Places that cost no more than the start, found by annealing swaps, or by trying all if they are few.
/// Unless it `may_melt`, annealing keeps the shape of the start.
Places search_assignment(const Assignment &assignment, bool may_melt, const Budget &budget);

} // namespace topomap::match::network
