#pragma once

#include "match/network/budget.hpp"
#include "match/network/machine.hpp"

namespace topomap::match::network {

enum class Arranging : uint8_t {
    kByLayers, // down the best-fitting tree, which keeps the regular shape of a regular pattern
    kFreely,   // child by child, from a melted start if the budget allows
};

/// At each vertex that has a matrix, exchanges the ranks of like children so that the true cost falls. Nothing else
/// changes in cost, so each such vertex is an assignment problem of its own. `kind` is from `kinds_of_branches`.
void arrange_branches(const topomap_match_graph &traffic, const Machine &machine, const std::vector<int> &kind,
                      Arranging how, Placement &slots, const Budget &budget);

} // namespace topomap::match::network
