#include "match/rebalance.hpp"

#include "match/row_builder.hpp"

#include <algorithm>
#include <cassert>
#include <limits>
#include <queue>

namespace topomap::match {
namespace {

constexpr Weight kUnreached = std::numeric_limits<Weight>::infinity();
// The target of a move to whichever block is short, whether the vertex has neighbours there or not.
constexpr Block kAnywhere = kNone;

/// A loss and the vertex or block that it belongs to, the smallest loss first.
using Ranked = std::pair<Weight, int32_t>;
using MinQueue = std::priority_queue<Ranked, std::vector<Ranked>, std::greater<>>;

class Rebalancer {
public:
    Rebalancer(const Graph &graph, const Blocks &blocks, Partition &partition, std::vector<int32_t> excess)
        : graph_(graph), blocks_(blocks), partition_(partition), excess_(std::move(excess)), exits_(blocks.count()),
          members_(partition, blocks.count()), row_(blocks.count()), reached_(blocks.count()) {}

    void drain(Block full, const Monitor &monitor) {
        while (excess_[full] > 0) {
            monitor.check();
            for (Block block = find_chain(full); block != full;) {
                const Step step = reached_[block];
                move(step.vertex, block);
                block = step.from;
            }
        }
    }

private:
    /// The vertices that could leave a block for `target`. Losses may be stale, and are checked when they surface.
    struct Exit {
        Block target;
        MinQueue vertices;
    };

    struct Step {
        Weight loss = kUnreached;
        Block from = kNone;
        Vertex vertex = kNone;
    };

    /// Dijkstra's search over blocks. Returns the short block at which the chain in `reached_` ends.
    Block find_chain(Block full) {
        for (const Block block : touched_)
            reached_[block] = {};
        touched_.clear();
        while (excess_[first_short_] >= 0)
            ++first_short_;

        MinQueue frontier;
        const auto reach = [&](Block block, Step step) {
            if (step.loss < reached_[block].loss) {
                reached_[block] = step;
                touched_.push_back(block);
                frontier.emplace(step.loss, block);
            }
        };
        for (reach(full, {0, kNone, kNone});;) {
            const auto [loss, block] = frontier.top();
            frontier.pop();
            if (excess_[block] < 0)
                return block;
            if (loss > reached_[block].loss)
                continue;
            for (Exit &exit : exits_of(block))
                if (settle(block, exit)) {
                    const auto [step_loss, vertex] = exit.vertices.top();
                    reach(exit.target == kAnywhere ? first_short_ : exit.target,
                          {loss + std::max(step_loss, 0.0), block, vertex});
                }
        }
    }

    /// Brings a true value to the top of the exit, if any vertex is left in it.
    bool settle(Block block, Exit &exit) const {
        while (!exit.vertices.empty()) {
            const auto [noted, v] = exit.vertices.top();
            const Weight loss = partition_[v] == block ? loss_of(v, exit.target) : kUnreached;
            if (loss == noted)
                return true;
            exit.vertices.pop();
            if (loss != kUnreached)
                exit.vertices.emplace(loss, v);
        }
        return false;
    }

    Weight loss_of(Vertex v, Block target) const {
        Weight loss = 0;
        for (const Arc arc : graph_.around(v))
            loss += static_cast<Weight>(arc.weight) *
                    ((partition_[arc.to] == partition_[v]) - (partition_[arc.to] == target));
        return loss;
    }

    /// Listed on first use, because most chains are short and most blocks are never asked.
    std::vector<Exit> &exits_of(Block block) {
        if (exits_[block].empty()) {
            exits_[block].push_back({kAnywhere, {}});
            for (const Vertex v : members_.of(block))
                list(v);
        }
        return exits_[block];
    }

    void list(Vertex v) {
        if (!blocks_.is_free(v))
            return;
        const Block own = partition_[v];
        std::vector<Exit> &exits = exits_of(own);
        for (const Arc arc : graph_.around(v))
            row_.add(partition_[arc.to], arc.weight);
        exits.front().vertices.emplace(row_.sum(own), v);
        for (const Block target : row_.targets()) {
            if (target == own)
                continue;
            auto exit = std::find_if(exits.begin(), exits.end(), [&](const Exit &e) { return e.target == target; });
            if (exit == exits.end())
                exit = exits.insert(exit, {target, {}});
            exit->vertices.emplace(row_.sum(own) - row_.sum(target), v);
        }
        row_.clear();
    }

    void move(Vertex v, Block target) {
        --excess_[partition_[v]];
        ++excess_[target];
        partition_[v] = target;
        list(v);
    }

    const Graph &graph_;
    const Blocks &blocks_;
    Partition &partition_;
    std::vector<int32_t> excess_;
    std::vector<std::vector<Exit>> exits_;
    const Members members_; // as they were at the start
    RowBuilder row_;
    std::vector<Step> reached_;
    std::vector<Block> touched_;
    Block first_short_ = 0;
};

} // namespace

void rebalance(const Graph &graph, const Blocks &blocks, Partition &partition, const Monitor &monitor) {
    std::vector<int32_t> excess = block_sizes(graph, partition, blocks.count());
    if (excess == blocks.size)
        return;
    for (Block block = 0; block < blocks.count(); ++block)
        excess[block] -= blocks.size[block];
    Rebalancer rebalancer(graph, blocks, partition, std::move(excess));
    for (Block block = 0; block < blocks.count(); ++block)
        rebalancer.drain(block, monitor);
    assert(block_sizes(graph, partition, blocks.count()) == blocks.size);
}

} // namespace topomap::match
