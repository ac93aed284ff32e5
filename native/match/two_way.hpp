#pragma once

#include "match/gain_heap.hpp"

#include <array>

namespace topomap::match {

/// Fiduccia-Mattheyses refinement of the cut between two blocks, in place. Other blocks are left alone.
class TwoWayRefiner {
public:
    /// How far the first block is from its size, and how far it may stay.
    struct Balance {
        int32_t surplus;
        int32_t tolerance;
    };

    /// Unless `pinned` is empty, only vertices for which it is kNone are moved.
    TwoWayRefiner(const Graph &graph, Partition &partition, const Partition &pinned);

    /// Improves first the balance and then the cut, starting from those `seeds` that lie on the boundary, and returns
    /// by how much the cut fell. A pass ends after `patience` moves without a new best.
    Weight refine(std::array<Block, 2> blocks, Span<Vertex> seeds, Balance &balance, int patience);

private:
    Weight run_pass(Span<Vertex> seeds, Balance &balance, int patience);
    int choose_side(Span<Vertex> seeds, const Balance &balance);
    int side_of(Vertex v) const { return partition_[v] == blocks_[1]; }
    bool in_play(Vertex v) const { return (partition_[v] == blocks_[0]) | (partition_[v] == blocks_[1]); }
    void learn(Vertex v);
    void offer(Vertex v);
    template <bool kOffer>
    void flip(Vertex v, Balance &balance);
    bool gains_are_exact() const;

    struct State {
        Weight gain = 0;      // of moving to the other block
        Weight degree = 0;    // towards both blocks
        int32_t known_in = 0; // the call of `refine` for which these values hold
        int32_t moved_in = 0; // the last pass that moved the vertex
    };

    State measure(Vertex v) const;

    const Graph &graph_;
    Partition &partition_;
    const Partition &pinned_;
    std::array<Block, 2> blocks_{};
    std::vector<State> state_;
    std::array<GainHeap, 2> heaps_;
    std::vector<Vertex> known_;
    std::vector<Vertex> moves_;
    int32_t call_ = 0;
    int32_t pass_ = 0;
};

} // namespace topomap::match
