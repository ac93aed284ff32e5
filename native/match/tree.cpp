#include "match/tree.hpp"

#include "match/memory.hpp"
#include "match/monitor.hpp"

#include <algorithm>
#include <cmath>

namespace topomap::match {
namespace {

// The search recurses once per level, on stacks that may be small.
constexpr int kMaxHeight = 256;

void require_depth_first(const topomap_match_tree &tree) {
    require(tree.vertices > 0 && tree.parent[0] == kNone);
    std::vector<Branch> path{0};
    for (Branch branch = 1; branch < tree.vertices; ++branch) {
        while (!path.empty() && path.back() != tree.parent[branch])
            path.pop_back();
        require(!path.empty());
        path.push_back(branch);
    }
}

} // namespace

Tree::Tree(const topomap_match_tree &tree) {
    require_depth_first(tree);
    reserve_large(price_, tree.vertices);
    for (Branch branch = 0; branch < tree.vertices; ++branch) {
        const Price price{tree.per_byte[branch], tree.per_message ? tree.per_message[branch] : 0};
        require(price.per_byte >= 0 && price.per_message >= 0 && std::isfinite(price.of(1, 1)));
        price_.push_back(price);
    }
    number_slots(tree);
    link_branches(tree);
    require(height_[root_] <= kMaxHeight);
}

void Tree::number_slots(const topomap_match_tree &tree) {
    resize_large(slots_, tree.vertices);
    Slot next = 0;
    for (Branch branch = 0; branch < tree.vertices; ++branch) {
        const bool is_leaf = branch + 1 == tree.vertices || tree.parent[branch + 1] != branch;
        slots_[branch] = {next, next + is_leaf};
        next += is_leaf;
    }
    for (Branch branch = tree.vertices - 1; branch > 0; --branch)
        slots_[tree.parent[branch]].end = std::max(slots_[tree.parent[branch]].end, slots_[branch].end);
}

void Tree::link_branches(const topomap_match_tree &tree) {
    resize_large(parent_, tree.vertices, kNone);
    resize_large(children_, tree.vertices);
    resize_large(height_, tree.vertices);
    resize_large(group_, slots_[0].size());
    const auto is_skipped = [&](Branch branch) {
        return branch + 1 < tree.vertices && slots_[branch + 1].holds(slots_[branch]);
    };
    for (Branch branch = 0; branch < tree.vertices; ++branch) {
        const Branch above = tree.parent[branch];
        parent_[branch] = above != kNone && is_skipped(above) ? parent_[above] : above;
        if (is_skipped(branch))
            continue;
        if (parent_[branch] == kNone)
            root_ = branch;
        else
            children_[parent_[branch]].push_back(branch);
        if (slots_[branch].size() == 1)
            group_[slots_[branch].first] = parent_[branch];
    }
    for (Branch branch = tree.vertices - 1; branch >= 0; --branch)
        for (const Branch child : children_[branch])
            height_[branch] = std::max(height_[branch], height_[child] + 1);
}

Block Tree::child_holding(Branch branch, Slot slot) const {
    const Span<Branch> all = children(branch);
    const auto ends_before = [&](Branch child) { return slots_[child].end <= slot; };
    return static_cast<Block>(std::partition_point(all.begin(), all.end(), ends_before) - all.begin());
}

Price Tree::saving(Branch branch) const {
    Price sum{0, 0};
    double count = 0;
    for (const Branch child : children(branch)) {
        if (height_[child] == 0)
            continue;
        const double size = slots_[child].size();
        sum.per_byte += size * std::max(0.0, price_[branch].per_byte - price_[child].per_byte);
        sum.per_message += size * std::max(0.0, price_[branch].per_message - price_[child].per_message);
        count += size;
    }
    return count > 0 ? Price{sum.per_byte / count, sum.per_message / count} : sum;
}

} // namespace topomap::match
