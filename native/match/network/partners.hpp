// For each rank, the ranks that it talks to and how much goes each way.
#pragma once

#include "match/network/machine.hpp"

#include <vector>

namespace topomap::match::network {

struct Partner {
    int rank;
    float sent_bytes;
    float received_bytes;
    float sent_messages;
    float received_messages;

    Volume sent() const { return {sent_bytes, sent_messages}; }
    Volume received() const { return {received_bytes, received_messages}; }
};

/// Each partner is listed once. Cliques are listed pair by pair, smallest first, for as long as that is affordable.
class Partners {
public:
    explicit Partners(const topomap_match_graph &traffic);

    int ranks() const { return static_cast<int>(start_.size()) - 1; }
    Span<Partner> of(int rank) const { return {partners_.data() + start_[rank], partners_.data() + start_[rank + 1]}; }
    const std::vector<Clique> &unlisted_cliques() const { return unlisted_; }

private:
    std::vector<Clique> choose_cliques_to_list(const topomap_match_graph &traffic);
    void merge_repeats();

    std::vector<int64_t> start_;
    std::vector<Partner> partners_;
    std::vector<Clique> unlisted_;
};

} // namespace topomap::match::network
