#pragma once

#include "match/grid/lattice.hpp"
#include "match/monitor.hpp"

namespace topomap::match {

/// Whether a sample of the vertices have as many neighbours as they would in a 9-point or 27-point stencil.
bool may_have_diagonals(const StrongEdges &edges);

/// Of such a stencil, only the edges along one axis. Weights play no part in telling them from the diagonals.
Graph without_diagonals(const StrongEdges &edges, Workers &workers, const Monitor &monitor);

} // namespace topomap::match
