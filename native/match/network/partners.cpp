#include "match/network/partners.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace topomap::match::network {

namespace {

// 40 MB of partners: enough for the rows and columns of a transpose on 8,192 ranks.
constexpr int64_t kListedCliquePairs = 2'000'000;

// Rounding up could lift a lower bound above the optimum.
float rounded_down(double value) {
    const auto nearest = static_cast<float>(value);
    return nearest > value ? std::nextafter(nearest, 0.0F) : nearest;
}

Partner partner_of(int rank, Volume sent, Volume received) {
    return {rank, rounded_down(sent.bytes), rounded_down(received.bytes), rounded_down(sent.messages),
            rounded_down(received.messages)};
}

} // namespace

Partners::Partners(const topomap_match_graph &traffic) : start_(traffic.ranks + 1) {
    const std::vector<Clique> listed = choose_cliques_to_list(traffic);
    for (int64_t flow = 0; flow < traffic.flows; ++flow) {
        ++start_[traffic.src[flow]];
        ++start_[traffic.dst[flow]];
    }
    for (const Clique &clique : listed)
        for (const int rank : clique)
            start_[rank] += clique.size() - 1;
    std::partial_sum(start_.begin(), start_.end(), start_.begin());

    // Each rank's list fills from its end, which leaves `start_` at the beginnings.
    partners_.resize(start_.back());
    for (int64_t flow = 0; flow < traffic.flows; ++flow) {
        const Volume volume = volume_of_flow(traffic, flow);
        partners_[--start_[traffic.src[flow]]] = partner_of(traffic.dst[flow], volume, {});
        partners_[--start_[traffic.dst[flow]]] = partner_of(traffic.src[flow], {}, volume);
    }
    for (const Clique &clique : listed)
        for (const int32_t &rank : clique)
            for (const int32_t &other : clique)
                if (&other != &rank)
                    partners_[--start_[rank]] = partner_of(other, clique.volume(), clique.volume());
    merge_repeats();
}

std::vector<Clique> Partners::choose_cliques_to_list(const topomap_match_graph &traffic) {
    std::vector<Clique> cliques;
    cliques.reserve(traffic.clique_count);
    for (int64_t index = 0; index < traffic.clique_count; ++index)
        cliques.emplace_back(traffic.cliques[index]);
    std::stable_sort(cliques.begin(), cliques.end(),
                     [](const Clique &a, const Clique &b) { return a.size() < b.size(); });
    int64_t pairs = 0;
    const auto too_large = std::find_if(cliques.begin(), cliques.end(), [&](const Clique &clique) {
        pairs += clique.size() * (clique.size() - 1);
        return pairs > kListedCliquePairs;
    });
    unlisted_.assign(too_large, cliques.end());
    cliques.erase(too_large, cliques.end());
    return cliques;
}

void Partners::merge_repeats() {
    int64_t kept = 0;
    for (int rank = 0; rank < ranks(); ++rank) {
        const auto first = partners_.begin() + start_[rank];
        const auto last = partners_.begin() + start_[rank + 1];
        std::sort(first, last, [](const Partner &a, const Partner &b) { return a.rank < b.rank; });
        start_[rank] = kept;
        for (auto next = first; next != last; ++next) {
            if (kept == start_[rank] || partners_[kept - 1].rank != next->rank) {
                partners_[kept++] = *next;
                continue;
            }
            Partner &merged = partners_[kept - 1];
            merged = partner_of(merged.rank, merged.sent() + next->sent(), merged.received() + next->received());
        }
    }
    start_.back() = kept;
    partners_.resize(kept);
}

} // namespace topomap::match::network
