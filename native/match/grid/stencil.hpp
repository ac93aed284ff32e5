#pragma once

#include "match/flows.hpp"
#include "match/grid/grid.hpp"

#include <array>

namespace topomap::match {

/// The sides of a box of the grid.
template <class Length>
using Sides = std::array<Length, kMaxAxes>;

/// The traffic between neighbours on a grid, taken to be the same everywhere.
class Stencil {
public:
    Stencil(const Flows &flows, const Grid &grid, Workers &workers);

    /// The part of all listed bytes that neighbours exchange.
    double share() const { return share_; }

    /// By how much the bytes between neighbours would grow if each halo were the heaviest in its direction, as a share.
    double unevenness() const { return unevenness_; }

    /// What the flows inside a box would cost at one price, for each unit of weight.
    template <class Length>
    double inside(const Sides<Length> &box, Price price) const {
        double total = 0;
        for (const Step &step : steps_) {
            double cost = price.of(step.bytes, step.messages);
            for (size_t axis = 0; axis < axes_.size(); ++axis)
                cost *= starts(step.axes, axis, box[axis]);
            total += cost;
        }
        return total;
    }

private:
    struct Step {
        unsigned axes; // as from Grid::step_between
        double bytes;  // for each place where the step can start
        double messages;
    };

    double starts(unsigned step, size_t axis, double length) const {
        const bool wraps = axes_[axis].periodic && length == axes_[axis].side;
        return (step >> axis & 1) && !wraps ? length - 1 : length;
    }

    std::vector<Axis> axes_;
    std::vector<Step> steps_;
    double share_ = 0;
    double unevenness_ = 0;
};

} // namespace topomap::match
