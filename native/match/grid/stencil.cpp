#include "match/grid/stencil.hpp"

#include <algorithm>
#include <mutex>

namespace topomap::match {
namespace {

/// The edges of one kind of step. Sums of weights are exact, in any order.
struct Tally {
    Weight bytes = 0;
    Weight messages = 0;
    Weight heaviest = 0;
    double edges = 0;

    void add(const Tally &more) {
        bytes += more.bytes;
        messages += more.messages;
        heaviest = std::max(heaviest, more.heaviest);
        edges += more.edges;
    }
};

std::vector<Tally> tally_steps(const Flows &flows, const Grid &grid, Workers &workers) {
    std::vector<Tally> all(size_t{1} << grid.dimensions());
    std::mutex mutex;
    workers.for_ranges(flows.vertices(), [&](int64_t begin, int64_t end) {
        std::vector<Tally> some(all.size());
        for (Vertex v = begin; v < end; ++v)
            for (const Arc &arc : flows.graph.around(v)) {
                __builtin_prefetch(grid.place_of(flows.graph.soon_after(arc)));
                if (arc.to > v)
                    some[grid.step_between(v, arc.to)].add({arc.weight, flows.messages_on(arc), arc.weight, 1});
            }
        const std::lock_guard<std::mutex> lock(mutex);
        for (size_t step = 0; step < all.size(); ++step)
            all[step].add(some[step]);
    });
    return all;
}

} // namespace

Stencil::Stencil(const Flows &flows, const Grid &grid, Workers &workers) : axes_(grid.axes) {
    const std::vector<Tally> tallies = tally_steps(flows, grid, workers);
    double on_grid = 0, levelled = 0;
    for (unsigned step = 1; step < tallies.size(); ++step) {
        const Tally &tally = tallies[step];
        on_grid += tally.bytes;
        levelled += tally.heaviest * tally.edges;
        double places = 1;
        for (size_t axis = 0; axis < axes_.size(); ++axis)
            places *= starts(step, axis, axes_[axis].side);
        if (tally.bytes + tally.messages > 0)
            steps_.push_back({step, tally.bytes / places, tally.messages / places});
    }
    share_ = on_grid / (on_grid + tallies[0].bytes);
    unevenness_ = levelled / on_grid - 1;
}

} // namespace topomap::match
