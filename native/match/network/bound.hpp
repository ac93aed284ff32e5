// A cost that no placement can beat.
#pragma once

#include "match/network/machine.hpp"

namespace topomap::match::network {

double lower_bound(const topomap_match_graph &traffic, const Machine &machine);

} // namespace topomap::match::network
