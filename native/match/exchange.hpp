#pragma once

#include "match/level.hpp"

namespace topomap::match {

/// Whether the problem is small enough for `exchange_ranks`.
bool suits_exchange(const Flows &flows, const Tree &tree);

/// Anneals the true cost by exchanging the contents of two slots, and returns the best placement that it met.
/// Working level by level misses what this sees: siblings whose insides differ in cost, and levels that cost less
/// than those below them.
Placement exchange_ranks(const Flows &flows, const Setting &setting, Placement placement, int sweeps, Random random);

} // namespace topomap::match
