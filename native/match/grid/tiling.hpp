#pragma once

#include "match/grid/stencil.hpp"

#include <optional>

namespace topomap::match {

struct Tiling {
    Placement placement;
    /// Its cost over that of boxes with the best proportions, whether those fit together or not; near 1 if it is good.
    double awkwardness;
};

/// The cheapest way found to give each branch a box of the grid by straight cuts. Ranks take the first slots.
/// There may be none on an uneven tree.
std::optional<Tiling> tile(const Flows &flows, const Grid &grid, const Stencil &stencil, const Tree &tree);

} // namespace topomap::match
