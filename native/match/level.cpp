#include "match/level.hpp"

#include "match/cost.hpp"
#include "match/level_graph.hpp"
#include "match/partition.hpp"

#include <algorithm>
#include <numeric>

namespace topomap::match {
namespace {

// With slots to spare, a second try may use this many for each rank, which lets it keep natural groups whole.
constexpr double kRoomySlotsPerRank = 1.5;

/// One branch, and the vertices that are to be divided among its children.
class Level {
public:
    Level(const Flows &flows, Branch branch, const Setting &setting)
        : flows_(flows), branch_(branch), setting_(setting), tree_(setting.tree), children_(tree_.children(branch)),
          pinned_(setting.confinement.pins(flows, branch)), price_(cut_price()) {}

    Partition divide(const LevelEffort &effort, Random random) const {
        if (tree_.height(branch_) == 1)
            return in_rank_order();
        if (!pinned_.empty() && std::count(pinned_.begin(), pinned_.end(), kNone) == 0)
            return pinned_;

        const std::vector<Block> tight = choose_children(flows_.vertices());
        Partition best = divide_among(tight, effort, random.fork(0));
        const std::vector<Block> roomy = choose_children(kRoomySlotsPerRank * flows_.vertices());
        if (tight.size() > 1 && roomy != tight && !setting_.monitor.out_of_time())
            if (Partition other = divide_among(roomy, effort, random.fork(1)); is_cheaper(cost(other), cost(best)))
                best = std::move(other);
        return best;
    }

private:
    int32_t capacity(Block child) const { return tree_.slots(children_[child]).size(); }
    double cost(const Partition &partition) const { return cut_cost(flows_, price_, partition, children_.size()); }

    /// Where this level costs no more than the next, keeping flows together still serves the levels below.
    Price cut_price() const {
        const Price saving = flows_.in_units(tree_.saving(branch_));
        const bool has_messages = !flows_.messages.empty() || !flows_.cliques.empty();
        if (saving.of(1, has_messages) > 0)
            return saving;
        const Price own = flows_.in_units(tree_.price(branch_));
        return own.of(1, has_messages) > 0 ? own : Price{1, 0};
    }

    /// Fills the children one after another, around the pinned vertices.
    Partition in_rank_order() const {
        Partition partition = pinned_;
        partition.resize(flows_.vertices(), kNone);
        std::vector<int32_t> taken(children_.size());
        for (const Block child : pinned_)
            if (child != kNone)
                ++taken[child];
        std::vector<Vertex> order = identity(flows_.vertices());
        std::sort(order.begin(), order.end(), [&](Vertex a, Vertex b) { return flows_.rank[a] < flows_.rank[b]; });
        Block child = 0;
        for (const Vertex v : order) {
            if (partition[v] != kNone)
                continue;
            while (taken[child] == capacity(child))
                ++child;
            partition[v] = child;
            ++taken[child];
        }
        return partition;
    }

    /// The children with pinned vertices, and then the largest and cheapest until they hold `wanted` slots.
    std::vector<Block> choose_children(double wanted) const {
        std::vector<bool> needed(children_.size());
        for (const Block child : pinned_)
            if (child != kNone)
                needed[child] = true;
        const auto preference = [&](Block child) {
            const Price inside = flows_.in_units(tree_.price(children_[child]));
            return std::tuple(!needed[child], -capacity(child), inside.of(1, !flows_.messages.empty()), child);
        };
        std::vector<Block> chosen = identity(children_.size());
        std::sort(chosen.begin(), chosen.end(), [&](Block a, Block b) { return preference(a) < preference(b); });
        size_t count = 0;
        for (double slots = 0; count < chosen.size() && (slots < wanted || needed[chosen[count]]); ++count)
            slots += capacity(chosen[count]);
        chosen.resize(count);
        std::sort(chosen.begin(), chosen.end());
        return chosen;
    }

    Blocks blocks_for(const std::vector<Block> &chosen) const {
        Blocks blocks;
        for (const Block child : chosen)
            blocks.size.push_back(std::min(capacity(child), flows_.vertices()));
        if (!pinned_.empty())
            blocks.pinned.resize(std::accumulate(blocks.size.begin(), blocks.size.end(), 0), kNone);
        for (size_t v = 0; v < pinned_.size(); ++v)
            if (pinned_[v] != kNone)
                blocks.pinned[v] = std::lower_bound(chosen.begin(), chosen.end(), pinned_[v]) - chosen.begin();
        return blocks;
    }

    Partition divide_among(const std::vector<Block> &chosen, const LevelEffort &effort, Random random) const {
        if (chosen.size() == 1)
            return Partition(flows_.vertices(), chosen.front());
        const Blocks blocks = blocks_for(chosen);
        const Vertex slots = std::accumulate(blocks.size.begin(), blocks.size.end(), 0);
        const bool equal_blocks = std::count(blocks.size.begin(), blocks.size.end(), blocks.size[0]) == blocks.count();
        const bool bytes_suffice = slots == flows_.vertices() && flows_.messages.empty() && flows_.cliques.empty();
        const Graph blended =
            bytes_suffice ? Graph() : level_graph(flows_, price_, slots, equal_blocks, random.fork(0));
        const Graph &graph = bytes_suffice ? flows_.graph : blended;

        Partition partition =
            partition_graph(graph, blocks, effort, random.fork(1), setting_.workers, setting_.monitor);
        partition.resize(flows_.vertices());
        for (Block &block : partition)
            block = chosen[block];
        return partition;
    }

    const Flows &flows_;
    const Branch branch_;
    const Setting &setting_;
    const Tree &tree_;
    const Span<Branch> children_;
    const Partition pinned_;
    const Price price_;
};

} // namespace

Partition divide_among_children(const Flows &flows, Branch branch, const Setting &setting, const LevelEffort &effort,
                                Random random) {
    return Level(flows, branch, setting).divide(effort, random);
}

} // namespace topomap::match
