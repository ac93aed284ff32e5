#pragma once

#include "match/graph.hpp"
#include "match/match.h"

#include <cstdlib>

namespace topomap::match {

constexpr int kMaxAxes = TOPOMAP_MATCH_MAX_AXES;

struct Axis {
    int32_t side;
    bool periodic;
};

/// Vertices arranged in a box.
struct Grid {
    std::vector<Axis> axes;
    std::vector<Vertex> vertex_at;    // in row-major order
    std::vector<int32_t> coordinates; // one row for each vertex

    int dimensions() const { return static_cast<int>(axes.size()); }
    const int32_t *place_of(Vertex v) const { return &coordinates[static_cast<size_t>(v) * axes.size()]; }

    /// A bit for each axis on which the two lie one step apart, or 0 if they lie further apart on any.
    unsigned step_between(Vertex a, Vertex b) const {
        unsigned step = 0;
        for (int axis = 0; axis < dimensions(); ++axis) {
            const int32_t distance = std::abs(place_of(a)[axis] - place_of(b)[axis]);
            if (distance > 1 && !(axes[axis].periodic && distance == axes[axis].side - 1))
                return 0;
            step |= static_cast<unsigned>(distance > 0) << axis;
        }
        return step;
    }
};

} // namespace topomap::match
