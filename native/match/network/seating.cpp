#include "match/network/seating.hpp"

#include <cstddef>
#include <map>
#include <tuple>

namespace topomap::match::network {

Seating::Seating(Placement slots, int slot_count) : slots_(std::move(slots)), ranks_(slot_count, kNone) {
    for (size_t rank = 0; rank < slots_.size(); ++rank)
        ranks_[slots_[rank]] = static_cast<int>(rank);
}

void Seating::exchange(Slot a, Slot b, int count) {
    for (int offset = 0; offset < count; ++offset) {
        std::swap(ranks_[a + offset], ranks_[b + offset]);
        for (const Slot slot : {a + offset, b + offset})
            if (ranks_[slot] != kNone)
                slots_[ranks_[slot]] = slot;
    }
}

std::vector<int> kinds_of_branches(const Machine &machine, const int32_t *within, int ranks) {
    std::vector<bool> tied(machine.vertices());
    for (int rank = 0; within != nullptr && rank < ranks; ++rank)
        tied[within[rank]] = true;

    // Leaves are of kind 0. Tied branches count down from -1, and pass their uniqueness on to all above them.
    std::vector<int> kind(machine.vertices());
    std::map<std::tuple<double, double, const void *, std::vector<int>>, int> known;
    for (int vertex = machine.vertices() - 1; vertex >= 0; --vertex) {
        if (tied[vertex]) {
            kind[vertex] = -1 - vertex;
        } else if (!machine.is_leaf(vertex)) {
            std::vector<int> below = machine.children(vertex);
            for (int &child : below)
                child = kind[child];
            const Price price = machine.flat_price(vertex);
            auto key = std::tuple(price.per_byte, price.per_message, static_cast<const void *>(machine.matrix(vertex)),
                                  std::move(below));
            kind[vertex] = known.emplace(std::move(key), known.size() + 1).first->second;
        }
    }
    return kind;
}

} // namespace topomap::match::network
