#pragma once

#include "match/network/budget.hpp"
#include "match/network/evaluate.hpp"
#include "match/network/partners.hpp"

namespace topomap::match::network {

/// All that exchanges of ranks and of branches depend on. `kind` is from `kinds_of_branches`; `within` may be null.
struct Setting {
    const topomap_match_graph &traffic;
    const Machine &machine;
    const topomap_network_links &links;
    const Partners &partners;
    const std::vector<int> &kind;
    const int32_t *within;
};

/// Anneals exchanges of single ranks and of like branches on the true distances. `start` must describe `slots`.
/// The result costs at most `max_cost`. With `refine_congestion`, the busiest links count as well as the cost.
Placement exchange_ranks(const Setting &setting, const Placement &slots, const Evaluation &start, double max_cost,
                         bool refine_congestion, const Budget &budget);

} // namespace topomap::match::network
