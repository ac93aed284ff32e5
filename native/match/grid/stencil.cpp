#include "match/grid/stencil.hpp"

#include <mutex>
#include <numeric>

namespace topomap::match {

Stencil::Stencil(const Flows &flows, const Grid &grid, Workers &workers) : axes_(grid.axes) {
    const unsigned kinds = 1U << grid.dimensions();
    std::vector<Weight> bytes(kinds), messages(kinds); // sums of weights are exact, in any order
    std::mutex mutex;
    workers.for_ranges(flows.vertices(), [&](int64_t begin, int64_t end) {
        std::vector<Weight> some_bytes(kinds), some_messages(kinds);
        for (Vertex v = begin; v < end; ++v)
            for (const Arc &arc : flows.graph.around(v)) {
                if (arc.to < v)
                    continue;
                const unsigned step = grid.step_between(v, arc.to);
                some_bytes[step] += arc.weight;
                some_messages[step] += flows.messages_on(arc);
            }
        const std::lock_guard<std::mutex> lock(mutex);
        for (unsigned step = 0; step < kinds; ++step) {
            bytes[step] += some_bytes[step];
            messages[step] += some_messages[step];
        }
    });

    share_ = 1 - bytes[0] / std::accumulate(bytes.begin(), bytes.end(), 0.0);
    for (unsigned step = 1; step < kinds; ++step) {
        double places = 1;
        for (size_t axis = 0; axis < axes_.size(); ++axis)
            places *= starts(step, axis, axes_[axis].side);
        if (bytes[step] + messages[step] > 0)
            steps_.push_back({step, bytes[step] / places, messages[step] / places});
    }
}

} // namespace topomap::match
