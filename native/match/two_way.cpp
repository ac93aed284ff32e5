#include "match/two_way.hpp"

#include <algorithm>
#include <cassert>
#include <cstdlib>

namespace topomap::match {
namespace {

// Later passes find almost nothing.
constexpr int kMaxPasses = 2;

int32_t violation(const TwoWayRefiner::Balance &balance) {
    return std::max(0, std::abs(balance.surplus) - balance.tolerance);
}

} // namespace

TwoWayRefiner::TwoWayRefiner(const Graph &graph, Partition &partition, const Partition &pinned)
    : graph_(graph), partition_(partition), pinned_(pinned), state_(graph.vertices()),
      heaps_{GainHeap(graph.vertices()), GainHeap(graph.vertices())} {
    known_.reserve(graph.vertices());
    moves_.reserve(graph.vertices());
}

Weight TwoWayRefiner::refine(std::array<Block, 2> blocks, Span<Vertex> seeds, Balance &balance, int patience) {
    blocks_ = blocks;
    ++call_;
    known_.clear();
    for (const Vertex v : seeds)
        if (in_play(v) && state_[v].known_in != call_)
            learn(v);

    Weight total = 0;
    for (int pass = 0; pass < kMaxPasses; ++pass) {
        const int32_t violation_before = violation(balance);
        const Weight gain = run_pass(seeds, balance, patience);
        assert(gains_are_exact());
        total += gain;
        if (gain <= 0 && violation(balance) == violation_before)
            break;
    }
    return total;
}

Weight TwoWayRefiner::run_pass(Span<Vertex> seeds, Balance &balance, int patience) {
    ++pass_;
    for (const Vertex v : known_)
        if (state_[v].gain > -state_[v].degree || state_[v].degree == 0)
            offer(v);

    moves_.clear();
    Weight gain = 0, best_gain = 0;
    int32_t best_violation = violation(balance);
    size_t best_moves = 0;
    while (moves_.size() < best_moves + patience) {
        const int side = choose_side(seeds, balance);
        if (side == kNone)
            break;
        const Vertex v = heaps_[side].top();
        heaps_[side].pop();
        state_[v].moved_in = pass_;
        gain += state_[v].gain;
        flip<true>(v, balance);
        moves_.push_back(v);
        if (violation(balance) < best_violation || (violation(balance) == best_violation && gain > best_gain)) {
            best_violation = violation(balance);
            best_gain = gain;
            best_moves = moves_.size();
        }
    }
    for (; moves_.size() > best_moves; moves_.pop_back())
        flip<false>(moves_.back(), balance);
    for (GainHeap &heap : heaps_)
        heap.clear();
    return best_gain;
}

int TwoWayRefiner::choose_side(Span<Vertex> seeds, const Balance &balance) {
    if (violation(balance) == 0) {
        if (heaps_[0].empty() || heaps_[1].empty())
            return !heaps_[0].empty() ? 0 : !heaps_[1].empty() ? 1 : kNone;
        return heaps_[1].top_gain() > heaps_[0].top_gain();
    }
    const int fuller = balance.surplus < 0;
    if (heaps_[fuller].empty()) // the block has no boundary left, as when the graph is in pieces
        for (const Vertex v : seeds)
            if (partition_[v] == blocks_[fuller])
                offer(v);
    return heaps_[fuller].empty() ? kNone : fuller;
}

TwoWayRefiner::State TwoWayRefiner::measure(Vertex v) const {
    const Block own = partition_[v], other = blocks_[1 - side_of(v)];
    int64_t inside = 0, across = 0; // in integers the loop needs no branch
    for (const Arc arc : graph_.around(v)) {
        inside += static_cast<int64_t>(arc.weight) * (partition_[arc.to] == own);
        across += static_cast<int64_t>(arc.weight) * (partition_[arc.to] == other);
    }
    return {static_cast<Weight>(across - inside), static_cast<Weight>(across + inside), call_, 0};
}

void TwoWayRefiner::learn(Vertex v) {
    state_[v] = measure(v);
    known_.push_back(v);
}

void TwoWayRefiner::offer(Vertex v) {
    if (state_[v].moved_in != pass_ && (pinned_.empty() || pinned_[v] == kNone))
        heaps_[side_of(v)].set(v, state_[v].gain);
}

template <bool kOffer>
void TwoWayRefiner::flip(Vertex v, Balance &balance) {
    const int side = side_of(v);
    const Block from = blocks_[side];
    partition_[v] = blocks_[1 - side];
    balance.surplus += side == 0 ? -graph_.size[v] : graph_.size[v];
    state_[v].gain = -state_[v].gain;
    for (const Arc arc : graph_.around(v)) {
        if (!in_play(arc.to))
            continue;
        if (state_[arc.to].known_in == call_)
            state_[arc.to].gain += static_cast<Weight>(arc.weight) * (4 * (partition_[arc.to] == from) - 2);
        else
            learn(arc.to);
        if (kOffer)
            offer(arc.to);
    }
}

bool TwoWayRefiner::gains_are_exact() const {
    return std::all_of(known_.begin(), known_.end(), [&](Vertex v) { return state_[v].gain == measure(v).gain; });
}

} // namespace topomap::match
