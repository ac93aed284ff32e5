#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace topomap::match {

using Vertex = int32_t;
using Block = int32_t;

/// The block of each vertex.
using Partition = std::vector<Block>;

/// Weights are whole numbers whose total stays below 2^53, so every sum and every incremental gain is exact.
using Weight = double;
constexpr Weight kMaxTotalWeight = 0x1p50;

/// The work on a vertex, in visits of an arc.
constexpr double kArcsPerVertex = 6;

/// No vertex, no block, no slot.
constexpr int32_t kNone = -1;

/// One direction of an edge. A float keeps it to 8 bytes, and holds 7 digits of a weight of any magnitude.
struct Arc {
    Vertex to;
    float weight;
};

template <class T>
struct Span {
    const T *first;
    const T *last;

    const T *begin() const { return first; }
    const T *end() const { return last; }
    int32_t size() const { return static_cast<int32_t>(last - first); }
    const T &operator[](int32_t index) const { return first[index]; }
};

template <class T>
Span<T> span_of(const std::vector<T> &items) {
    return {items.data(), items.data() + items.size()};
}

/// An undirected graph in compressed rows, without loops or repeated edges.
struct Graph {
    std::vector<int64_t> first_arc{0};
    std::vector<Arc> arcs;
    std::vector<int32_t> size; // how many ranks each vertex stands for

    Vertex vertices() const { return static_cast<Vertex>(size.size()); }
    Span<Arc> around(Vertex v) const { return {arcs.data() + first_arc[v], arcs.data() + first_arc[v + 1]}; }

    /// The end of an arc a little after this one. A pass over all arcs prefetches what it will need about that vertex.
    Vertex soon_after(const Arc &arc) const {
        constexpr int kArcsAhead = 32;
        return arcs.data() + arcs.size() - &arc > kArcsAhead ? (&arc)[kArcsAhead].to : arc.to;
    }

    /// About what a pass over the graph takes, in visits of an arc.
    double work() const { return static_cast<double>(arcs.size()) + kArcsPerVertex * vertices(); }

    /// Adds a vertex, whose arcs are those appended since the previous one.
    void close_vertex(int32_t ranks) {
        first_arc.push_back(static_cast<int64_t>(arcs.size()));
        size.push_back(ranks);
    }
};

/// The vertices of each block in rising order, and each vertex's position among them.
class Members {
public:
    Members(const Partition &partition, Block blocks);

    Span<Vertex> of(Block block) const { return {sorted_.data() + first_[block], sorted_.data() + first_[block + 1]}; }
    Vertex position(Vertex v) const { return position_[v]; }

    /// All vertices, block after block.
    std::vector<Vertex> take_sorted() && { return std::move(sorted_); }

private:
    std::vector<Vertex> first_;
    std::vector<Vertex> sorted_;
    std::vector<Vertex> position_;
};

Weight cut_weight(const Graph &graph, const Partition &partition);
std::vector<int32_t> block_sizes(const Graph &graph, const Partition &partition, Block blocks);
int32_t total_size(const Graph &graph);

/// The graph among the vertices of one block, numbered by their positions in it.
Graph subgraph(const Graph &graph, const Partition &partition, const Members &members, Block block);

/// Every vertex once, one component after another.
std::vector<Vertex> breadth_first_order(const Graph &graph);

/// 0, 1, 2 and so on.
std::vector<int32_t> identity(int32_t count);

/// The power of two that brings `total` close to kMaxTotalWeight, and so keeps whole numbers whole.
double weight_scale(double total);

} // namespace topomap::match
