#include "match/pins.hpp"

#include <algorithm>
#include <map>

namespace topomap::match {
namespace {

using Renaming = std::pair<Block, Block>;

/// The renamings that would bring pinned vertices home, those that bring most first.
std::vector<Renaming> wanted_renamings(const Blocks &blocks, const Partition &partition) {
    std::map<Renaming, int32_t> votes;
    for (Vertex v = 0; v < span_of(partition).size(); ++v)
        if (!blocks.is_free(v) && blocks.size[partition[v]] == blocks.size[blocks.pinned[v]])
            ++votes[{partition[v], blocks.pinned[v]}];
    std::vector<Renaming> wanted;
    wanted.reserve(votes.size());
    for (const auto &vote : votes)
        wanted.push_back(vote.first);
    std::stable_sort(wanted.begin(), wanted.end(), [&](Renaming a, Renaming b) { return votes[a] > votes[b]; });
    return wanted;
}

} // namespace

void obey_pins(const Blocks &blocks, Partition &partition) {
    if (blocks.pinned.empty())
        return;
    std::vector<Block> name = identity(blocks.count()), bearer = name;
    std::vector<bool> settled(blocks.count());
    for (const auto &[block, wanted] : wanted_renamings(blocks, partition)) {
        const Block other = bearer[wanted];
        if (settled[block] || settled[other])
            continue;
        std::swap(bearer[name[block]], bearer[wanted]);
        std::swap(name[block], name[other]);
        settled[block] = true;
    }
    for (Vertex v = 0; v < span_of(partition).size(); ++v)
        partition[v] = blocks.is_free(v) ? name[partition[v]] : blocks.pinned[v];
}

} // namespace topomap::match
