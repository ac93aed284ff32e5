#pragma once

#include "match/grid/grid.hpp"
#include "match/monitor.hpp"
#include "match/workers.hpp"

#include <optional>

namespace topomap::match {

/// The process grid that the heaviest edges form, however its vertices are numbered. Lighter edges may lie anywhere.
std::optional<Grid> detect_grid(const Graph &graph, Workers &workers, const Monitor &monitor);

} // namespace topomap::match
