#pragma once

#include "match/grid/grid.hpp"
#include "match/workers.hpp"

#include <optional>

namespace topomap::match {

/// The edges of a graph that weigh at least `threshold`.
struct StrongEdges {
    const Graph &graph;
    float threshold;
    int64_t arcs;
};

/// The grid whose steps along one axis are exactly these edges, if there is one. Most graphs are turned down after a
/// look at a few vertices. `traffic` settles what the edges alone leave open.
std::optional<Grid> recognise_lattice(const StrongEdges &edges, const Graph &traffic, Workers &workers);

} // namespace topomap::match
