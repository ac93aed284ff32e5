#include "match/grid/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <tuple>

namespace topomap::match {
namespace {

using Box = Sides<int32_t>;

constexpr double kImpossible = std::numeric_limits<double>::infinity();
// A box for more children than this is only cut near its middle, which keeps the number of boxes polylogarithmic.
constexpr Block kMaxChildrenCutAnywhere = 16;
constexpr int kCutsNearMiddle = 2;
// Grids of many axes and very uneven trees have too many boxes. Past this many per rank, only first choices are tried.
constexpr size_t kBoxesPerRank = 1;
constexpr size_t kMaxBoxes = 1 << 15;
// The factor by which a side of the ideal box grows at a time.
constexpr double kGrowth = 1.02;

/// Numbers the branches so that two get the same number if they have the same sizes and prices throughout.
std::vector<int32_t> shapes_of(const Tree &tree) {
    std::vector<int32_t> shape(tree.branches());
    std::map<std::tuple<double, double, std::vector<int32_t>>, int32_t> known;
    for (Branch branch = tree.branches() - 1; branch >= 0; --branch) {
        if (tree.height(branch) == 0)
            continue;
        std::vector<int32_t> below;
        below.reserve(tree.children(branch).size());
        for (const Branch child : tree.children(branch))
            below.push_back(shape[child]);
        const Price price = tree.price(branch);
        const auto next = static_cast<int32_t>(known.size()) + 1;
        shape[branch] = known.try_emplace({price.per_byte, price.per_message, std::move(below)}, next).first->second;
    }
    return shape;
}

/// Dynamic programming over boxes. A box is meant for a run of slots that covers whole children of one branch.
class Tiler {
public:
    Tiler(const Flows &flows, const Grid &grid, const Stencil &stencil, const Tree &tree)
        : flows_(flows), grid_(grid), stencil_(stencil), tree_(tree), shape_(shapes_of(tree)),
          is_even_(tree.branches()), max_boxes_(std::min(kMaxBoxes, kBoxesPerRank * flows.vertices())) {
        for (Branch branch = 0; branch < tree.branches(); ++branch) {
            const Span<Branch> children = tree.children(branch);
            const auto is_like_first = [&](Branch child) { return shape_[child] == shape_[children[0]]; };
            is_even_[branch] = std::all_of(children.begin(), children.end(), is_like_first);
        }
    }

    struct Cut {
        double cost = kImpossible;
        int axis = kNone; // if the box needs no cut
        int32_t at = 0;
    };

    Cut best_cut(const Box &box, Slot first) {
        const int32_t ranks = volume(box);
        if (ranks == 1)
            return {0};
        const Branch branch = tree_.meeting(first, first + ranks - 1);
        if (tree_.height(branch) == 1)
            return {stencil_.inside(box, price(branch))};
        const Key key{shape_[branch], is_even_[branch] ? 0 : first - tree_.slots(branch).first, box};
        if (const auto known = cuts_.find(key); known != cuts_.end())
            return known->second;

        Cut best;
        const double whole = stencil_.inside(box, price(branch));
        for (const auto &[axis, at] : possible_cuts(box, first, branch)) {
            const auto [low, high] = halves(box, axis, at);
            const double cost = whole - stencil_.inside(low, price(branch)) - stencil_.inside(high, price(branch)) +
                                best_cut(low, first).cost + best_cut(high, first + volume(low)).cost;
            if (cost < best.cost)
                best = {cost, axis, at};
            if (cuts_.size() >= max_boxes_)
                break;
        }
        return cuts_[key] = best;
    }

    /// `corner` is the box's first cell in row-major order.
    void lay_out(const Box &box, int32_t corner, Slot first, Placement &placement) {
        const Cut cut = best_cut(box, first);
        if (cut.axis == kNone) {
            fill(box, 0, corner, first, placement);
            return;
        }
        const auto [low, high] = halves(box, cut.axis, cut.at);
        lay_out(low, corner, first, placement);
        lay_out(high, corner + cut.at * stride(cut.axis), first + volume(low), placement);
    }

    /// The cost if each level, down the first children, could use boxes of the best proportions.
    double ideal_cost() const {
        double cost = 0;
        for (Branch branch = tree_.root(); tree_.height(branch) > 0; branch = tree_.children(branch)[0])
            cost += ideal_inside(tree_.slots(branch).size(), price(branch)) -
                    ideal_inside(tree_.slots(tree_.children(branch)[0]).size(), price(branch));
        return cost;
    }

private:
    using Key = std::tuple<int32_t, Slot, Box>;

    Price price(Branch branch) const { return flows_.in_units(tree_.price(branch)); }

    template <class Length>
    Length volume(const Sides<Length> &box) const {
        Length product = 1;
        for (int axis = 0; axis < grid_.dimensions(); ++axis)
            product *= box[axis];
        return product;
    }

    int32_t stride(int axis) const {
        int32_t cells = 1;
        while (++axis < grid_.dimensions())
            cells *= grid_.axes[axis].side;
        return cells;
    }

    static std::pair<Box, Box> halves(const Box &box, int axis, int32_t at) {
        std::pair<Box, Box> both{box, box};
        both.first[axis] = at;
        both.second[axis] -= at;
        return both;
    }

    /// Those that fall between two children: long axes first, and from the middle outwards.
    std::vector<std::pair<int, int32_t>> possible_cuts(const Box &box, Slot first, Branch branch) const {
        const int32_t ranks = volume(box);
        const Block children = tree_.child_holding(branch, first + ranks - 1) - tree_.child_holding(branch, first) + 1;
        const bool is_symmetric = is_even_[branch] && ranks % tree_.slots(tree_.children(branch)[0]).size() == 0;
        std::vector<int> axes = identity(grid_.dimensions());
        std::stable_sort(axes.begin(), axes.end(), [&](int a, int b) { return box[a] > box[b]; });

        std::vector<std::pair<int, int32_t>> cuts;
        for (const int axis : axes) {
            const size_t enough = cuts.size() + (children > kMaxChildrenCutAnywhere ? kCutsNearMiddle : children);
            const auto consider = [&](int32_t at) {
                const Slot next = first + at * (ranks / box[axis]);
                if (tree_.meeting(next - 1, next) == branch)
                    cuts.emplace_back(axis, at);
            };
            for (int32_t at = box[axis] / 2; at > 0 && cuts.size() < enough; --at) {
                consider(at);
                if (!is_symmetric && 2 * at != box[axis])
                    consider(box[axis] - at);
            }
        }
        return cuts;
    }

    void fill(const Box &box, int axis, int32_t cell, Slot &next, Placement &placement) const {
        if (axis == grid_.dimensions()) {
            placement[grid_.vertex_at[cell]] = next++;
            return;
        }
        for (int32_t step = 0; step < box[axis]; ++step)
            fill(box, axis + 1, cell + step * stride(axis), next, placement);
    }

    /// What stays inside boxes of `ranks` each, over the whole grid. One box is grown along whichever axis pays most.
    double ideal_inside(double ranks, Price at) const {
        ranks = std::min<double>(ranks, flows_.vertices());
        const auto kept = [&](const Sides<double> &some) { return stencil_.inside(some, at) / volume(some); };
        Sides<double> box;
        box.fill(1);
        while (volume(box) < ranks - 0.5) {
            Sides<double> best = box;
            double best_rate = -1;
            for (int axis = 0; axis < grid_.dimensions(); ++axis) {
                Sides<double> grown = box;
                grown[axis] =
                    std::min<double>(grid_.axes[axis].side, box[axis] * std::min(kGrowth, ranks / volume(box)));
                if (grown[axis] == box[axis])
                    continue;
                if (const double rate = (kept(grown) - kept(box)) / (grown[axis] / box[axis] - 1); !(rate <= best_rate))
                    best = grown, best_rate = rate;
            }
            if (best == box)
                break;
            box = best;
        }
        return kept(box) * flows_.vertices();
    }

    const Flows &flows_;
    const Grid &grid_;
    const Stencil &stencil_;
    const Tree &tree_;
    const std::vector<int32_t> shape_;
    std::vector<bool> is_even_; // whether all children have one shape
    const size_t max_boxes_;
    std::map<Key, Cut> cuts_;
};

} // namespace

std::optional<Tiling> tile(const Flows &flows, const Grid &grid, const Stencil &stencil, const Tree &tree) {
    Box whole{};
    for (int axis = 0; axis < grid.dimensions(); ++axis)
        whole[axis] = grid.axes[axis].side;
    Tiler tiler(flows, grid, stencil, tree);
    const double cost = tiler.best_cut(whole, 0).cost;
    if (!std::isfinite(cost))
        return std::nullopt;
    Tiling tiling{Placement(flows.vertices()), cost / tiler.ideal_cost()};
    tiler.lay_out(whole, 0, 0, tiling.placement);
    return tiling;
}

} // namespace topomap::match
