#pragma once

#include "match/network/assignment.hpp"

namespace topomap::match::network {

/// Decides for each of `groups` that has two like items whether they change places. Groups list every item once.
///
/// Annealing would leave patches that are each in order and disagree at their borders. Here the clearest case is
/// decided first and sways its neighbours, so that one orientation spreads. The result may cost more than the start.
Places turn_pairs(const Assignment &assignment, const Groups &groups);

} // namespace topomap::match::network
