#include "match/coarsen.hpp"

#include "match/memory.hpp"
#include "match/row_builder.hpp"
#include "match/weight_class.hpp"

#include <algorithm>
#include <utility>

namespace topomap::match {
namespace {

// Ratings are blurred by up to this share, so that repeated tries differ where weights are equal.
constexpr float kRatingNoise = 0.03F;
// A vertex would rather join its favourite's cluster than pair up along an edge this much weaker.
constexpr float kWeakestPartner = 0.8F;
// Ties that are weaker still, by eight doublings, count as equal.
constexpr int32_t kTieClasses = 64;
constexpr double kMinShrinkage = 0.05;
// From this mean degree on, clusters are grown, to one member for so many arcs at a vertex.
constexpr double kDenseDegree = 40;
constexpr double kArcsPerMember = 10;
constexpr int64_t kSampledVertices = 16;
// A cluster stops growing at a tie this much weaker than its last member's heaviest edge.
constexpr float kWeakestTie = 0.5F;

/// Pairs vertices along heavy edges. A plain matching stalls around hubs and buries light edges in dense graphs, so
/// a vertex without a good free partner joins its favourite, or else others that have the same favourite.
class Clustering {
public:
    Clustering(const Graph &graph, int32_t max_size, Random &random)
        : graph_(graph), max_size_(max_size), cluster_(graph.vertices(), kNone), waiting_(graph.vertices() + 1, kNone),
          appeal_(graph.vertices()) {
        for (Vertex v = 0; v < graph.vertices(); ++v)
            appeal_[v] = (1 + kRatingNoise * static_cast<float>(random.fraction())) / static_cast<float>(graph.size[v]);
        size_.reserve(graph.vertices());
    }

    void place(Vertex v) {
        if (cluster_[v] != kNone)
            return;
        const Choice choice = choose(v);
        if (choice.partner != kNone) {
            open(v);
            join(choice.partner, cluster_[v]);
        } else if (choice.favourite != kNone && fits(v, cluster_[choice.favourite])) {
            join(v, cluster_[choice.favourite]);
        } else {
            pair_with_sibling(v, choice.favourite);
        }
    }

    Block clusters() const { return static_cast<Block>(size_.size()); }
    Partition take() { return std::move(cluster_); }

private:
    struct Choice {
        Vertex favourite = kNone;
        Vertex partner = kNone;
    };

    Choice choose(Vertex v) const {
        Choice choice;
        float best = 0, best_free = 0;
        const int32_t room = max_size_ - graph_.size[v];
        for (const Arc arc : graph_.around(v)) {
            const float rating = arc.weight * appeal_[arc.to];
            const bool is_free = (cluster_[arc.to] == kNone) & (graph_.size[arc.to] <= room);
            const float free_rating = rating * static_cast<float>(is_free);
            choice.favourite = rating > best ? arc.to : choice.favourite;
            choice.partner = free_rating > best_free ? arc.to : choice.partner;
            best = std::max(best, rating);
            best_free = std::max(best_free, free_rating);
        }
        if (best_free < kWeakestPartner * best)
            choice.partner = kNone;
        return choice;
    }

    /// Vertices without any favourite count as siblings too.
    void pair_with_sibling(Vertex v, Vertex favourite) {
        Vertex &sibling = waiting_[favourite + 1];
        if (sibling != kNone && fits(v, cluster_[sibling])) {
            join(v, cluster_[sibling]);
            sibling = kNone;
        } else {
            open(v);
            sibling = v;
        }
    }

    bool fits(Vertex v, Block cluster) const {
        return cluster != kNone && size_[cluster] + graph_.size[v] <= max_size_;
    }

    void open(Vertex v) {
        size_.push_back(0);
        join(v, clusters() - 1);
    }

    void join(Vertex v, Block cluster) {
        cluster_[v] = cluster;
        size_[cluster] += graph_.size[v];
    }

    const Graph &graph_;
    const int32_t max_size_;
    Partition cluster_;
    std::vector<Vertex> waiting_; // by favourite + 1: a vertex that is still alone
    std::vector<float> appeal_;   // small neighbours come first, which keeps clusters even
    std::vector<int32_t> size_;
};

/// The mean number of neighbours that matter: n for n equal weights, and hardly more if light ones are added.
double effective_degree(const Graph &graph) {
    if (static_cast<double>(graph.arcs.size()) < kDenseDegree * graph.vertices())
        return 0;
    double total = 0;
    for (int64_t sample = 0; sample < kSampledVertices; ++sample) {
        double sum = 0, squares = 0;
        for (const Arc arc : graph.around(static_cast<Vertex>(sample * graph.vertices() / kSampledVertices))) {
            sum += arc.weight;
            squares += static_cast<double>(arc.weight) * arc.weight;
        }
        total += squares > 0 ? sum * sum / squares : 0;
    }
    return total / kSampledVertices;
}

/// Grows one cluster after another, each by the free vertex that is most strongly joined to it. Pairing hardly thins
/// out a dense graph, and among equal weights it cannot see which neighbours belong together.
Block gather(const Graph &graph, int32_t max_size, Partition &cluster, Random &random) {
    std::vector<float> tie(graph.vertices()), appeal(graph.vertices()); // a vertex in a cluster has no appeal
    std::vector<Block> tied_to(graph.vertices(), kNone);
    for (Vertex v = 0; v < graph.vertices(); ++v)
        appeal[v] = (1 + kRatingNoise * static_cast<float>(random.fraction())) / static_cast<float>(graph.size[v]);
    cluster.assign(graph.vertices(), kNone);
    Block clusters = 0;
    for (Vertex first = 0; first < graph.vertices(); ++first) {
        if (cluster[first] != kNone)
            continue;
        int32_t room = std::max(max_size, graph.size[first]);
        for (Vertex v = first, next = kNone; v != kNone && graph.size[v] <= room; v = std::exchange(next, kNone)) {
            cluster[v] = clusters;
            appeal[v] = 0;
            room -= graph.size[v];
            float best = 0, heaviest = 0;
            for (const Arc arc : graph.around(v)) {
                tie[arc.to] = tie[arc.to] * static_cast<float>(tied_to[arc.to] == clusters) + arc.weight;
                tied_to[arc.to] = clusters;
                heaviest = std::max(heaviest, arc.weight);
                if (const float rating = tie[arc.to] * appeal[arc.to]; rating > best) {
                    best = rating;
                    next = arc.to;
                }
            }
            if (next != kNone && tie[next] < kWeakestTie * heaviest)
                break;
        }
        ++clusters;
    }
    return clusters;
}

/// Vertices by their strongest tie for their size, so that weak ties do not take partners from strong ones. The order
/// is rough, which makes it quick to find and leaves neighbours close together in it.
std::vector<Vertex> strongest_first(const Graph &graph) {
    std::vector<float> inverse_size(graph.vertices());
    for (Vertex v = 0; v < graph.vertices(); ++v)
        inverse_size[v] = 1 / static_cast<float>(graph.size[v]);
    Partition rank(graph.vertices());
    int32_t strongest = 0;
    for (Vertex v = 0; v < graph.vertices(); ++v) {
        float tie = 0;
        for (const Arc arc : graph.around(v))
            tie = std::max(tie, arc.weight * inverse_size[arc.to]);
        rank[v] = weight_class(tie * inverse_size[v]);
        strongest = std::max(strongest, rank[v]);
    }
    for (Block &place : rank)
        place = std::min(strongest - place, kTieClasses - 1);
    return Members(rank, kTieClasses).take_sorted();
}

} // namespace

Partition Coarsening::project(const Partition &coarse) const {
    Partition fine(cluster.size());
    for (size_t v = 0; v < cluster.size(); ++v)
        fine[v] = coarse[cluster[v]];
    return fine;
}

Coarsening coarsen(const Graph &graph, int32_t max_size, Random &random) {
    Coarsening result;
    const double degree = effective_degree(graph);
    if (degree >= kDenseDegree) {
        const double size = degree / kArcsPerMember * total_size(graph) / graph.vertices();
        const Block clusters =
            gather(graph, static_cast<int32_t>(std::min<double>(size, max_size)), result.cluster, random);
        if (2 * clusters < graph.vertices()) {
            result.graph = contract(graph, result.cluster, clusters);
            return result;
        }
    }
    Clustering clustering(graph, max_size, random);
    for (const Vertex v : strongest_first(graph))
        clustering.place(v);
    result.cluster = clustering.take();
    result.graph = contract(graph, result.cluster, clustering.clusters());
    return result;
}

bool shrank(const Graph &fine, const Graph &coarse) {
    return coarse.vertices() < (1 - kMinShrinkage) * fine.vertices();
}

Graph contract(const Graph &graph, const Partition &partition, Block blocks) {
    const Members members(partition, blocks);
    Graph coarse;
    coarse.first_arc.reserve(blocks + 1);
    coarse.size.reserve(blocks);
    reserve_large(coarse.arcs, std::min(graph.arcs.size(), static_cast<size_t>(blocks) * blocks));
    RowBuilder row(blocks);
    for (Block block = 0; block < blocks; ++block) {
        int32_t size = 0;
        for (const Vertex v : members.of(block)) {
            size += graph.size[v];
            for (const Arc arc : graph.around(v))
                row.add(partition[arc.to], arc.weight);
        }
        row.append_to(coarse, size);
    }
    return coarse;
}

} // namespace topomap::match
