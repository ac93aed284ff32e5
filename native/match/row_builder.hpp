#pragma once

#include "match/graph.hpp"

namespace topomap::match {

/// Adds up one vertex's weights by neighbour or by block, in time that does not depend on how many there could be.
class RowBuilder {
public:
    explicit RowBuilder(int32_t targets) : sum_(targets), touched_(targets + 1) {}

    void add(int32_t target, Weight weight) {
        touched_[count_] = target;
        count_ += (sum_[target] == 0) & (weight > 0);
        sum_[target] += weight;
    }

    /// Those with a positive sum, in the order of their first weights.
    Span<int32_t> targets() const { return {touched_.data(), touched_.data() + count_}; }
    Weight sum(int32_t target) const { return sum_[target]; }

    void clear() {
        for (const int32_t target : targets())
            sum_[target] = 0;
        count_ = 0;
    }

    /// Makes the sums the arcs of a new vertex, less any to itself, and starts afresh.
    void append_to(Graph &graph, int32_t size) {
        for (const Vertex target : targets())
            if (target != graph.vertices())
                graph.arcs.push_back({target, static_cast<float>(sum_[target])});
        graph.close_vertex(size);
        clear();
    }

private:
    std::vector<Weight> sum_;
    std::vector<int32_t> touched_;
    int32_t count_ = 0;
};

} // namespace topomap::match
