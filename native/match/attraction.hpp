#pragma once

#include "match/row_builder.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

namespace topomap::match {

/// How strongly a vertex is joined to its own block and to the others. The two classes here give the same answers,
/// one from a table and one from the vertex's arcs.
struct Attraction {
    float own;
    float strongest; // of the other blocks
    float best;      // the same, less each block's potential times the vertex's size
};

constexpr float kInfinite = std::numeric_limits<float>::infinity();

/// Keeps a row of all blocks for each vertex: quick to ask, but only fit for few blocks or dense graphs.
class AttractionTable {
public:
    static constexpr Block kLanes = 4;

    /// Potentials must be given for this many blocks, and be infinite beyond the last.
    static Block padded(Block blocks) { return (blocks + kLanes - 1) / kLanes * kLanes; }

    AttractionTable(const Graph &graph, const Partition &partition, Block blocks)
        : width_(padded(blocks)), table_(static_cast<size_t>(width_) * graph.vertices()), mask_(2 * width_) {
        mask_[width_] = -kInfinite;
        for (Vertex v = 0; v < graph.vertices(); ++v)
            for (const Arc arc : graph.around(v))
                row(v)[partition[arc.to]] += arc.weight;
    }

    Attraction measure(Vertex v, Block own, float size, const float *potential) {
        const float *const hide_own = &mask_[width_ - own];
        Lanes strongest = Lanes{} - kInfinite, best = strongest;
        for (Block block = 0; block < width_; block += kLanes) {
            const Lanes joined = load(row(v) + block) + load(hide_own + block);
            const Lanes net = joined - size * load(potential + block);
            strongest = joined > strongest ? joined : strongest;
            best = net > best ? net : best;
        }
        return {row(v)[own], largest(strongest), largest(best)};
    }

    /// The block that `measure` has just found best.
    Block target(Vertex v, Block own, float size, const float *potential, float best) {
        Block found = own;
        for (Block block = 0; block < width_; ++block)
            found = ((row(v)[block] - size * potential[block] >= best) & (block != own)) ? block : found;
        return found;
    }

    void shift(Arc arc, Block from, Block to) {
        row(arc.to)[from] -= arc.weight;
        row(arc.to)[to] += arc.weight;
    }

private:
    using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

    static Lanes load(const float *first) {
        Lanes lanes;
        std::memcpy(&lanes, first, sizeof lanes);
        return lanes;
    }

    static float largest(Lanes lanes) { return std::max(std::max(lanes[0], lanes[1]), std::max(lanes[2], lanes[3])); }
    float *row(Vertex v) { return &table_[static_cast<size_t>(v) * width_]; }

    const Block width_;
    std::vector<float> table_;
    std::vector<float> mask_; // zeros around one -kInfinite; a window of it hides any one block
};

/// Adds up a vertex's arcs each time that it is asked, and considers only the blocks that it has neighbours in.
class AttractionScan {
public:
    AttractionScan(const Graph &graph, const Partition &partition, Block blocks)
        : graph_(graph), partition_(partition), row_(blocks) {}

    Attraction measure(Vertex v, Block own, float size, const float *potential) {
        row_.clear();
        for (const Arc arc : graph_.around(v))
            row_.add(partition_[arc.to], arc.weight);
        Attraction found{static_cast<float>(row_.sum(own)), 0, -kInfinite};
        for (const Block block : row_.targets()) {
            const float joined = block == own ? -kInfinite : static_cast<float>(row_.sum(block));
            const float net = joined - size * potential[block];
            target_ = net > found.best ? block : target_;
            found.best = std::max(found.best, net);
            found.strongest = std::max(found.strongest, joined);
        }
        return found;
    }

    Block target(Vertex, Block, float, const float *, float) const { return target_; }
    void shift(Arc, Block, Block) {}

private:
    const Graph &graph_;
    const Partition &partition_;
    RowBuilder row_;
    Block target_ = kNone;
};

} // namespace topomap::match
