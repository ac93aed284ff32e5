#pragma once

#include "match/network/budget.hpp"
#include "match/network/machine.hpp"

namespace topomap::match::network {

/// Improves a valid placement, as `topomap_network_refine` describes.
Placement refine(const topomap_match_graph &traffic, const Machine &machine, const topomap_network_links &links,
                 const int32_t *within, Placement slots, const Budget &budget);

} // namespace topomap::match::network
