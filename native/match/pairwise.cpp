#include "match/pairwise.hpp"

#include "match/row_builder.hpp"
#include "match/two_way.hpp"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <map>

namespace topomap::match {
namespace {

// Pairs with less than this share of either block's cut rarely gain.
constexpr double kMinShareOfCut = 0.05;

/// The vertices of two blocks that have a neighbour in the other.
using Border = std::vector<Vertex>;
using Borders = std::map<std::array<Block, 2>, Border>;

/// The borders that are worth refining, of those that touch an `active` block.
Borders main_borders(const Graph &graph, const Partition &partition, const std::vector<bool> &active) {
    const auto blocks = static_cast<Block>(active.size());
    const Members members(partition, blocks);
    Borders borders;
    RowBuilder shared(blocks);
    std::vector<Border *> border_with(blocks);
    for (Block own = 0; own < blocks; ++own) {
        for (const Vertex v : members.of(own))
            for (const Arc arc : graph.around(v))
                shared.add(partition[arc.to], arc.weight);
        Weight cut = -shared.sum(own);
        for (const Block other : shared.targets())
            cut += shared.sum(other);
        for (const Block other : shared.targets())
            if (other != own && (active[own] || active[other]) && shared.sum(other) >= kMinShareOfCut * cut)
                border_with[other] = &borders[{std::min(own, other), std::max(own, other)}];

        for (const Vertex v : members.of(own))
            for (const Arc arc : graph.around(v))
                if (Border *border = border_with[partition[arc.to]])
                    if (border->empty() || border->back() != v)
                        border->push_back(v);
        for (const Block other : shared.targets())
            border_with[other] = nullptr;
        shared.clear();
    }
    return borders;
}

} // namespace

void refine_pairs(const Graph &graph, const Blocks &blocks, Partition &partition, int rounds, const Monitor &monitor) {
    TwoWayRefiner refiner(graph, partition, blocks.pinned);
    std::vector<bool> active(blocks.count(), true);
    for (int round = 0; round < rounds && std::count(active.begin(), active.end(), true) > 0; ++round) {
        const Borders borders = main_borders(graph, partition, active);
        active.assign(blocks.count(), false);
        for (const auto &[pair, border] : borders) {
            if (monitor.out_of_time())
                return;
            TwoWayRefiner::Balance exact{0, 0};
            const int patience = 2 + static_cast<int>(2 * std::sqrt(border.size()));
            if (refiner.refine(pair, span_of(border), exact, patience) > 0)
                active[pair[0]] = active[pair[1]] = true;
        }
    }
    assert(block_sizes(graph, partition, blocks.count()) == blocks.size);
}

} // namespace topomap::match
