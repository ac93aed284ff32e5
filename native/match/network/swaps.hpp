// Two ways to tell what swapping two items of an assignment would cost: for dense flows and for sparse ones.
#pragma once

#include "match/graph.hpp"
#include "match/network/assignment.hpp"

#include <algorithm>
#include <utility>

namespace topomap::match::network {

/// The items with which each item has a flow, and those flows term by term.
class FlowLists {
public:
    explicit FlowLists(const Assignment &assignment) : first_{0}, flows_(assignment.terms.size()) {
        for (int i = 0; i < assignment.size(); ++i) {
            for (int j = 0; j < assignment.size(); ++j) {
                bool flows = false;
                for (const Term &term : assignment.terms)
                    flows |= term.flow[i][j] != 0;
                if (!flows)
                    continue;
                others_.push_back(j);
                for (size_t term = 0; term < flows_.size(); ++term)
                    flows_[term].push_back(assignment.terms[term].flow[i][j]);
            }
            first_.push_back(others_.size());
        }
    }

    double mean_length() const { return static_cast<double>(others_.size()) / static_cast<double>(first_.size() - 1); }
    Span<int> others(int item) const { return {others_.data() + first_[item], others_.data() + first_[item + 1]}; }
    const float *flows(size_t term, int item) const { return flows_[term].data() + first_[item]; }

private:
    std::vector<size_t> first_;
    std::vector<int> others_;
    std::vector<std::vector<float>> flows_;
};

/// Sums over all third items count the swapped pair's own flow as lost. It turns round, which changes nothing if the
/// term is symmetric.
inline float own_flow_correction(const Term &term, int a, int b, float distance) {
    return term.symmetric ? 2 * term.flow[a][b] * distance : 0;
}

class SparseSwaps {
public:
    SparseSwaps(const Assignment &assignment, const FlowLists &lists, Places places)
        : assignment_(assignment), lists_(lists), places_(std::move(places)) {}

    const Places &places() const { return places_; }

    float change(int a, int b) const {
        float change = 0;
        for (size_t index = 0; index < assignment_.terms.size(); ++index) {
            const Term &term = assignment_.terms[index];
            const float *from_a = term.distance[places_[a]];
            const float *from_b = term.distance[places_[b]];
            change += change_of_move(index, a, from_a, from_b) + change_of_move(index, b, from_b, from_a) +
                      own_flow_correction(term, a, b, from_a[places_[b]]);
        }
        return change;
    }

    void swap(int a, int b) { std::swap(places_[a], places_[b]); }

private:
    float change_of_move(size_t term, int item, const float *before, const float *after) const {
        const float *flow = lists_.flows(term, item);
        float change = 0;
        for (const int other : lists_.others(item))
            change += *flow++ * (after[places_[other]] - before[places_[other]]);
        return change;
    }

    const Assignment &assignment_;
    const FlowLists &lists_;
    Places places_;
};

/// Keeps the distances between items, not places, so that a change is one pass over four rows.
class DenseSwaps {
public:
    DenseSwaps(const Assignment &assignment, Places places) : assignment_(assignment), places_(std::move(places)) {
        for (const Term &term : assignment.terms) {
            Square &apart = apart_.emplace_back(assignment.size());
            for (int i = 0; i < assignment.size(); ++i)
                for (int j = 0; j < assignment.size(); ++j)
                    apart[i][j] = term.distance[places_[i]][places_[j]];
        }
    }

    const Places &places() const { return places_; }

    float change(int a, int b) const {
        float change = 0;
        for (size_t index = 0; index < apart_.size(); ++index) {
            const Term &term = assignment_.terms[index];
            const Square &apart = apart_[index];
            change += product_of_differences(term.flow[a], term.flow[b], apart[b], apart[a], apart.size()) +
                      own_flow_correction(term, a, b, apart[a][b]);
        }
        return change;
    }

    void swap(int a, int b) {
        std::swap(places_[a], places_[b]);
        for (Square &apart : apart_) {
            std::swap_ranges(apart[a], apart[a] + apart.size(), apart[b]);
            for (int i = 0; i < apart.size(); ++i)
                std::swap(apart[i][a], apart[i][b]);
        }
    }

private:
    // Lanes are spelt out because the compiler may not reorder a sum of floats, and results must not depend on it.
    using Lanes = float __attribute__((vector_size(16), aligned(4), may_alias));
    static constexpr int kLanes = 4;

    /// The sum of (a - b) * (c - d).
    static float product_of_differences(const float *a, const float *b, const float *c, const float *d, int count) {
        const auto product = [&](int i) {
            const auto at = [i](const float *row) -> Lanes { return *reinterpret_cast<const Lanes *>(row + i); };
            return (at(a) - at(b)) * (at(c) - at(d));
        };
        Lanes even{};
        Lanes odd{};
        int i = 0;
        for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
            even += product(i);
            odd += product(i + kLanes);
        }
        even += odd;
        float sum = (even[0] + even[1]) + (even[2] + even[3]);
        for (; i < count; ++i)
            sum += (a[i] - b[i]) * (c[i] - d[i]);
        return sum;
    }

    const Assignment &assignment_;
    Places places_;
    std::vector<Square> apart_;
};

} // namespace topomap::match::network
