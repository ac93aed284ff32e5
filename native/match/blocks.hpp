#pragma once

#include "match/graph.hpp"

namespace topomap::match {

/// What a partition must achieve.
struct Blocks {
    std::vector<int32_t> size; // exact, and together that of the graph
    Partition pinned;          // the block that each vertex must have, or kNone; empty if all are free

    Block count() const { return static_cast<Block>(size.size()); }
    bool is_free(Vertex v) const { return pinned.empty() || pinned[v] == kNone; }
};

} // namespace topomap::match
