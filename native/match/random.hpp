#pragma once

#include <cstdint>
#include <utility>

namespace topomap::match {

/// SplitMix64. Unlike the standard distributions, it gives the same numbers with every compiler.
class Random {
public:
    explicit Random(uint64_t seed) : state_(seed) {}

    uint64_t next() {
        uint64_t bits = state_ += 0x9e3779b97f4a7c15;
        bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
        return bits ^ (bits >> 31);
    }

    /// From 0 to `limit` - 1.
    int32_t below(int32_t limit) { return static_cast<int32_t>((next() >> 32) * static_cast<uint64_t>(limit) >> 32); }

    /// Strictly between 0 and 1.
    double fraction() { return (static_cast<double>(static_cast<int64_t>(next() >> 12)) + 0.5) * 0x1p-52; }

    /// An independent stream for task number `task`, so that results do not depend on which thread runs it, or when.
    Random fork(uint64_t task) const { return Random(Random(state_ ^ Random(task).next()).next()); }

    template <class Items>
    void shuffle(Items &items) {
        for (auto count = static_cast<int32_t>(items.size()); count > 1; --count)
            std::swap(items[count - 1], items[below(count)]);
    }

private:
    uint64_t state_;
};

} // namespace topomap::match
