#include "match/anneal.hpp"

#include "match/attraction.hpp"

#include <array>
#include <cassert>
#include <cmath>

namespace topomap::match {
namespace {

// Below this heat next to nothing moves but for a gain.
constexpr double kLastHeat = 0.1;
constexpr int kFrozenSweeps = 2;
// With a few heavy edges at each vertex, boundaries melt at this share of the Euclidean norm of its weights.
constexpr double kMeltingNorm = 0.6;
// What a block that is twice too full charges for entry, in mean degrees of a rank.
constexpr double kStiffness = 0.4;
// Stiffness rises this many times while cooling, so that sizes come right before the blocks freeze. Large blocks
// need more, to come within the same few vertices.
constexpr double kStiffening = 4;
constexpr double kStiffeningExponent = 0.3;
constexpr double kReferenceBlockVertices = 32;
// The share of its charge that a block keeps after each sweep. Without it, sizes would stay a little off for ever.
constexpr float kDrift = 0.4F;
// A table of attractions is faster than adding up arcs unless its rows are this many times longer.
constexpr double kMaxBlocksPerArc = 6;

constexpr int kNoiseLength = 1 << 12;
constexpr int kChunk = 256;

/// Logistic variates in random order. Accepting a loss below one of them times the temperature is the heat-bath rule.
/// The table has no destructor, because an interrupted search may still read it while the process exits.
const float *noise() {
    static const auto values = [] {
        std::array<float, kNoiseLength + kChunk> drawn{};
        for (size_t index = 0; index < drawn.size(); ++index) {
            const double quantile = (static_cast<double>(index) + 0.5) / static_cast<double>(drawn.size());
            drawn[index] = static_cast<float>(std::log(quantile / (1 - quantile)));
        }
        Random(0).shuffle(drawn);
        return drawn;
    }();
    return values.data();
}

struct Climate {
    float temperature;
    float stiffness; // the rise of a block's potential for each rank that enters
};

class Schedule {
public:
    Schedule(const Graph &graph, Block blocks, Cooling cooling) : cooling_(cooling) {
        double degrees = 0, norms = 0;
        for (Vertex v = 0; v < graph.vertices(); ++v) {
            double degree = 0, squares = 0;
            for (const Arc arc : graph.around(v)) {
                degree += arc.weight;
                squares += static_cast<double>(arc.weight) * arc.weight;
            }
            degrees += degree;
            norms += std::sqrt(squares);
        }
        const double ranks = total_size(graph), vertices = graph.vertices();
        melting_ = std::min(degrees / (2 * std::log(blocks) + 2), kMeltingNorm * norms) / vertices;
        stiffness_ = kStiffness * (degrees / ranks) / (ranks / blocks);
        stiffening_ = kStiffening * std::pow(vertices / blocks / kReferenceBlockVertices, kStiffeningExponent);
    }

    Climate at(int sweep) const {
        const double done = std::min(1.0, (sweep + 1.0) / cooling_.sweeps);
        const double heat = sweep < cooling_.sweeps ? cooling_.heat + (kLastHeat - cooling_.heat) * done : 0;
        return {static_cast<float>(heat * melting_), static_cast<float>(stiffness_ * std::pow(stiffening_, done))};
    }

private:
    Cooling cooling_;
    double melting_;
    double stiffness_;
    double stiffening_;
};

/// Offers each vertex in turn its best other block. Sizes are held by a potential, which each block charges for each
/// rank that enters it and refunds for each that leaves.
template <class Attractions>
class Annealer {
public:
    Annealer(const Graph &graph, const Blocks &blocks, Partition &partition)
        : graph_(graph), blocks_(blocks), partition_(partition), attractions_(graph, partition, blocks.count()),
          excess_(block_sizes(graph, partition, blocks.count())), potential_(blocks.count()),
          hold_(graph.vertices(), -kInfinite), loosening_(blocks.count(), 1) {
        potential_.resize(AttractionTable::padded(blocks.count()), kInfinite);
        for (Block block = 0; block < blocks.count(); ++block)
            excess_[block] -= blocks.size[block];
        for (Vertex v = 0; v < graph.vertices(); ++v)
            if (!blocks.is_free(v))
                hold_[v] = kInfinite;
    }

    void sweep(Climate climate, Random &random) {
        const float lowest = update_potentials(climate.stiffness);
        std::array<int, kChunk> loose;
        for (Vertex first = 0; first < graph_.vertices(); first += kChunk) {
            const float *const luck = &noise()[random.below(kNoiseLength)];
            const int length = std::min(kChunk, graph_.vertices() - first);
            int count = 0;
            for (int index = 0; index < length; ++index) {
                const Vertex v = first + index;
                const float push = size_of(v) * (potential_[partition_[v]] - lowest);
                loose[count] = index;
                count += hold_[v] - push < climate.temperature * luck[index];
            }
            for (const int index : Span<int>{loose.data(), loose.data() + count})
                offer(first + index, climate.temperature * luck[index]);
        }
    }

    /// Whether all that is kept up move by move agrees with a fresh count, but for the rounding of floats.
    bool is_consistent() {
        Attractions fresh(graph_, partition_, blocks_.count());
        for (Vertex v = 0; v < graph_.vertices(); ++v) {
            float slack = 0;
            for (const Arc arc : graph_.around(v))
                slack += 1e-3F * arc.weight;
            const Attraction kept = attractions_.measure(v, partition_[v], 1, potential_.data());
            const Attraction counted = fresh.measure(v, partition_[v], 1, potential_.data());
            if (std::abs(kept.own - counted.own) > slack || std::abs(kept.strongest - counted.strongest) > slack ||
                (blocks_.is_free(v) && hold_[v] > counted.own - counted.strongest + slack))
                return false;
        }
        std::vector<int32_t> sizes = blocks_.size;
        for (Block block = 0; block < blocks_.count(); ++block)
            sizes[block] += excess_[block];
        return sizes == block_sizes(graph_, partition_, blocks_.count());
    }

private:
    float size_of(Vertex v) const { return static_cast<float>(graph_.size[v]); }

    /// Returns the lowest.
    float update_potentials(float stiffness) {
        float lowest = kInfinite;
        for (Block block = 0; block < blocks_.count(); ++block) {
            potential_[block] += (stiffness - stiffness_ + kDrift * stiffness) * static_cast<float>(excess_[block]);
            lowest = std::min(lowest, potential_[block]);
        }
        stiffness_ = stiffness;
        return lowest;
    }

    void offer(Vertex v, float bearable_loss) {
        const Block own = partition_[v];
        const float size = size_of(v);
        const Attraction attraction = attractions_.measure(v, own, size, potential_.data());
        hold_[v] = attraction.own - attraction.strongest;
        if (attraction.own - attraction.best + size * (size * stiffness_ - potential_[own]) < bearable_loss) {
            hold_[v] = -kInfinite;
            move(v, attractions_.target(v, own, size, potential_.data(), attraction.best));
        }
    }

    void move(Vertex v, Block to) {
        const Block from = partition_[v];
        partition_[v] = to;
        excess_[from] -= graph_.size[v];
        excess_[to] += graph_.size[v];
        potential_[from] -= stiffness_ * size_of(v);
        potential_[to] += stiffness_ * size_of(v);
        loosening_[from] = 2;
        loosening_[to] = -1;
        for (const Arc arc : graph_.around(v)) {
            attractions_.shift(arc, from, to);
            hold_[arc.to] -= arc.weight * loosening_[partition_[arc.to]];
        }
        loosening_[from] = loosening_[to] = 1;
    }

    const Graph &graph_;
    const Blocks &blocks_;
    Partition &partition_;
    Attractions attractions_;
    float stiffness_ = 0;
    std::vector<int32_t> excess_;
    std::vector<float> potential_;
    std::vector<float> hold_;      // the cut grows at least this much if the vertex leaves, so most never need a look
    std::vector<float> loosening_; // by a neighbour's block: how far its hold can fall for each unit of a moved edge
};

template <class Attractions>
void cool(const Graph &graph, const Blocks &blocks, Partition &partition, Cooling cooling, Random &random,
          const Monitor &monitor) {
    const Schedule schedule(graph, blocks.count(), cooling);
    Annealer<Attractions> annealer(graph, blocks, partition);
    for (int sweep = 0; sweep < cooling.sweeps + kFrozenSweeps; ++sweep) {
        if (sweep < cooling.sweeps && monitor.out_of_time())
            sweep = cooling.sweeps;
        annealer.sweep(schedule.at(sweep), random);
    }
    assert(annealer.is_consistent());
}

} // namespace

void anneal(const Graph &graph, const Blocks &blocks, Partition &partition, Cooling cooling, Random &random,
            const Monitor &monitor) {
    if (graph.arcs.empty() || cooling.sweeps == 0)
        return;
    const double mean_degree = static_cast<double>(graph.arcs.size()) / graph.vertices();
    if (blocks.count() <= kMaxBlocksPerArc * mean_degree)
        cool<AttractionTable>(graph, blocks, partition, cooling, random, monitor);
    else
        cool<AttractionScan>(graph, blocks, partition, cooling, random, monitor);
}

} // namespace topomap::match
