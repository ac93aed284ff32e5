#include "match/partition.hpp"

#include "match/anneal.hpp"
#include "match/bisect.hpp"
#include "match/coarsen.hpp"
#include "match/pairwise.hpp"
#include "match/pins.hpp"
#include "match/rebalance.hpp"

#include <algorithm>
#include <cmath>

namespace topomap::match {
namespace {

// A cluster may be this many times the mean size of those on the coarsest graph.
constexpr double kClusterSpread = 3;
// A coarser graph carries more partitions: as many as take this share of the work on the finer one.
constexpr double kCoarserWorkShare = 0.8;
// Each 1% of the ranks in a wrong block is expected to add this many percent to the cut.
constexpr double kImbalanceCharge = 4;
// A first partition is heated until its blocks can change shape; a projected one only until they can smooth out.
constexpr double kFirstHeat = 0.8;
constexpr double kLaterHeat = 0.45;
// A tiny graph is annealed as well in this share of the sweeps.
constexpr double kTinyShare = 0.25;
constexpr Vertex kTinyVertices = 32;

struct Candidate {
    Partition partition;
    Weight rating = 0; // the cut, and more if sizes are off
};

bool is_better(const Candidate &a, const Candidate &b) {
    return a.rating < b.rating;
}

/// Multilevel partitioning as a tournament: many partitions start on the coarsest graph, where they are cheap, and
/// only the better ones are annealed on each finer graph.
class Tournament {
public:
    Tournament(const Graph &finest, const Blocks &blocks, const LevelEffort &effort, Workers &workers,
               const Monitor &monitor)
        : finest_(finest), blocks_(blocks), unpinned_{blocks.size, {}}, effort_(effort), workers_(workers),
          monitor_(monitor) {}

    Candidate winner(Random random) const {
        Partition partition = std::move(play(finest_, 1, random).front().partition);
        if (!blocks_.pinned.empty()) {
            obey_pins(blocks_, partition);
            anneal(finest_, blocks_, partition, {effort_.sweeps, kFirstHeat}, random, monitor_);
        }
        rebalance(finest_, blocks_, partition, monitor_);
        refine_pairs(finest_, blocks_, partition, effort_.pairwise_rounds, monitor_);
        return rated(finest_, std::move(partition));
    }

private:
    /// About `wanted` partitions of the graph, the best first.
    std::vector<Candidate> play(const Graph &graph, double wanted, Random random) const {
        monitor_.check();
        const double coarsest = static_cast<double>(effort_.coarsest_per_block) * blocks_.count();
        if (graph.vertices() > coarsest) {
            const double mean_size = finest_.vertices() / coarsest;
            const Coarsening coarse = coarsen(graph, static_cast<int32_t>(kClusterSpread * mean_size), random);
            if (shrank(graph, coarse.graph)) {
                const double growth = std::max(1.0, kCoarserWorkShare * graph.work() / coarse.graph.work());
                const std::vector<Candidate> rough =
                    play(coarse.graph, std::min<double>(effort_.population, wanted * growth), random);
                return round(std::min<double>(wanted, span_of(rough).size()), [&](int index) {
                    return annealed(graph, coarse.project(rough[index].partition), {effort_.sweeps, kLaterHeat},
                                    random.fork(index));
                });
            }
        }
        return round(wanted, [&](int index) { return first_candidate(graph, random.fork(index)); });
    }

    template <class Make>
    std::vector<Candidate> round(double wanted, const Make &make) const {
        std::vector<Candidate> field(monitor_.out_of_time() ? 1 : std::lround(wanted));
        workers_.for_each(span_of(field).size(), [&](int index) { field[index] = make(index); });
        std::stable_sort(field.begin(), field.end(), is_better);
        return field;
    }

    /// Bisection often finds the best partition of a regular graph outright, and annealing must not lose that.
    Candidate first_candidate(const Graph &graph, Random random) const {
        const Candidate bisected =
            rated(graph, bisect_recursively(graph, span_of(blocks_.size), effort_.bisection_tries, random.fork(0),
                                            workers_, monitor_));
        const int sweeps =
            static_cast<int>(std::ceil(effort_.sweeps * (graph.vertices() <= kTinyVertices ? kTinyShare : 1)));
        return std::min(bisected, annealed(graph, bisected.partition, {sweeps, kFirstHeat}, random.fork(1)), is_better);
    }

    Candidate annealed(const Graph &graph, Partition partition, Cooling cooling, Random random) const {
        anneal(graph, unpinned_, partition, cooling, random, monitor_);
        if (&graph == &finest_)
            rebalance(graph, unpinned_, partition, monitor_);
        return rated(graph, std::move(partition));
    }

    Candidate rated(const Graph &graph, Partition partition) const {
        const std::vector<int32_t> sizes = block_sizes(graph, partition, blocks_.count());
        double misplaced = 0;
        for (Block block = 0; block < blocks_.count(); ++block)
            misplaced += std::max(0, sizes[block] - blocks_.size[block]);
        // The 1 keeps sizes in the rating where nothing is cut.
        const Weight rating =
            (cut_weight(graph, partition) + 1) * (1 + kImbalanceCharge * misplaced / finest_.vertices());
        return {std::move(partition), rating};
    }

    const Graph &finest_;
    const Blocks &blocks_;
    const Blocks unpinned_;
    const LevelEffort &effort_;
    Workers &workers_;
    const Monitor &monitor_;
};

} // namespace

Partition partition_graph(const Graph &graph, const Blocks &blocks, const LevelEffort &effort, Random random,
                          Workers &workers, const Monitor &monitor) {
    const Tournament tournament(graph, blocks, effort, workers, monitor);
    std::vector<Candidate> winners(effort.attempts);
    workers.for_each(effort.attempts, [&](int attempt) { winners[attempt] = tournament.winner(random.fork(attempt)); });
    return std::move(std::min_element(winners.begin(), winners.end(), is_better)->partition);
}

} // namespace topomap::match
