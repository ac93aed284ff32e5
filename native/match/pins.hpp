#pragma once

#include "match/blocks.hpp"

namespace topomap::match {

/// Moves pinned vertices to their blocks, which may upset the sizes. Blocks of equal size are first renamed so that
/// as few as possible have to leave their neighbours.
void obey_pins(const Blocks &blocks, Partition &partition);

} // namespace topomap::match
