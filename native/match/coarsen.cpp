#include "match/coarsen.hpp"

#include "match/row_builder.hpp"
#include "match/weight_class.hpp"

#include <algorithm>

namespace topomap::match {
namespace {

// Ratings are blurred by up to this share, so that repeated tries differ where weights are equal.
constexpr float kRatingNoise = 0.03F;
// A vertex would rather join its favourite's cluster than pair up along an edge this much weaker.
constexpr float kWeakestPartner = 0.8F;
// Ties that are weaker still, by eight doublings, count as equal.
constexpr int32_t kTieClasses = 64;
constexpr double kMinShrinkage = 0.05;

/// Pairs vertices along heavy edges. A plain matching stalls around hubs and buries light edges in dense graphs, so
/// a vertex without a good free partner joins its favourite, or else others that have the same favourite.
class Clustering {
public:
    Clustering(const Graph &graph, int32_t max_size, const Partition &apart, Random &random)
        : graph_(graph), max_size_(max_size), apart_(apart), cluster_(graph.vertices(), kNone),
          waiting_(graph.vertices() + 1, kNone), appeal_(graph.vertices()) {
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
            const float rating = may_merge(v, arc.to) ? arc.weight * appeal_[arc.to] : 0;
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
        if (sibling != kNone && may_merge(v, sibling) && fits(v, cluster_[sibling])) {
            join(v, cluster_[sibling]);
            sibling = kNone;
        } else {
            open(v);
            sibling = v;
        }
    }

    bool may_merge(Vertex a, Vertex b) const { return apart_.empty() || apart_[a] == apart_[b]; }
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
    const Partition &apart_;
    Partition cluster_;
    std::vector<Vertex> waiting_; // by favourite + 1: a vertex that is still alone
    std::vector<float> appeal_;   // small neighbours come first, which keeps clusters even
    std::vector<int32_t> size_;
};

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

Partition Coarsening::restrict(const Partition &fine) const {
    Partition coarse(fine.empty() ? 0 : graph.vertices());
    for (size_t v = 0; v < fine.size(); ++v)
        coarse[cluster[v]] = fine[v];
    return coarse;
}

Coarsening coarsen(const Graph &graph, int32_t max_size, const Partition &apart, Random &random) {
    Clustering clustering(graph, max_size, apart, random);
    for (const Vertex v : strongest_first(graph))
        clustering.place(v);
    Coarsening result;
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
    coarse.arcs.reserve(std::min(graph.arcs.size(), static_cast<size_t>(blocks) * blocks));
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
