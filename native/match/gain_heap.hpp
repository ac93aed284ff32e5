#pragma once

#include "match/graph.hpp"

namespace topomap::match {

/// Vertices by gain, the highest on top. Among equals the one that changed last tends to come first, which makes a
/// run of moves follow one front.
class GainHeap {
public:
    explicit GainHeap(Vertex vertices) : position_(vertices, kNone) { entries_.reserve(vertices); }

    bool empty() const { return entries_.empty(); }
    Vertex top() const { return entries_.front().vertex; }
    Weight top_gain() const { return entries_.front().gain; }

    /// Adds the vertex or changes its gain.
    void set(Vertex v, Weight gain) {
        if (position_[v] == kNone) {
            entries_.emplace_back();
            rise(count() - 1, {gain, v});
        } else if (gain >= entries_[position_[v]].gain) {
            rise(position_[v], {gain, v});
        } else {
            sink(position_[v], {gain, v});
        }
    }

    void pop() {
        position_[top()] = kNone;
        const Entry last = entries_.back();
        entries_.pop_back();
        if (!empty())
            sink(0, last);
    }

    void clear() {
        for (const Entry &entry : entries_)
            position_[entry.vertex] = kNone;
        entries_.clear();
    }

private:
    struct Entry {
        Weight gain;
        Vertex vertex;
    };

    int32_t count() const { return static_cast<int32_t>(entries_.size()); }

    void put(int32_t at, Entry entry) {
        entries_[at] = entry;
        position_[entry.vertex] = at;
    }

    void rise(int32_t at, Entry entry) {
        for (; at > 0 && entries_[(at - 1) / 2].gain <= entry.gain; at = (at - 1) / 2)
            put(at, entries_[(at - 1) / 2]);
        put(at, entry);
    }

    void sink(int32_t at, Entry entry) {
        for (int32_t child = 2 * at + 1; child < count(); at = child, child = 2 * at + 1) {
            child += child + 1 < count() && entries_[child + 1].gain > entries_[child].gain;
            if (entries_[child].gain <= entry.gain)
                break;
            put(at, entries_[child]);
        }
        put(at, entry);
    }

    std::vector<Entry> entries_;
    std::vector<int32_t> position_;
};

} // namespace topomap::match
