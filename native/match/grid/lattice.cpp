#include "match/grid/lattice.hpp"

#include "match/memory.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <tuple>

namespace topomap::match {
namespace {

// A ring of four is the same graph as a 2 x 2 square. With more axes than this, rings are the likelier reading.
constexpr size_t kUsualAxes = 3;
// Each cell waits for the memory of the one before it. Several slabs filled in step wait together.
constexpr int32_t kSlabsInStep = 8;

/// The vertices along one axis, from the origin on.
struct Line {
    std::vector<Vertex> vertices;
    bool periodic = false;

    int32_t side() const { return static_cast<int32_t>(vertices.size()); }
};

/// Finds its way by one fact: two neighbours of a vertex close a square with it unless they lie on opposite sides.
class Surveyor {
public:
    explicit Surveyor(const StrongEdges &edges) : edges_(edges) {}

    /// One line for each axis, all from one corner. Empty if the graph is plainly no grid.
    std::vector<Line> lines_from_corner() const {
        Vertex origin = 0;
        for (int attempt = 0; attempt <= kMaxAxes; ++attempt) {
            std::vector<Line> lines;
            const Vertex further = trace_lines(origin, lines);
            if (further == kNone)
                return lines;
            origin = further;
        }
        return {};
    }

    /// The fourth corner of the square on `a`, `corner` and `b`, or kNone.
    Vertex across(Vertex corner, Vertex a, Vertex b) const {
        const Neighbours of_a = neighbours(a);
        for (const Vertex v : neighbours(b))
            if (v != corner && std::find(of_a.begin(), of_a.end(), v) != of_a.end())
                return v;
        return kNone;
    }

    void prefetch(Vertex v) const {
        __builtin_prefetch(edges_.graph.around(v).begin());
        __builtin_prefetch(edges_.graph.around(v).end());
    }

private:
    struct Neighbours {
        std::array<Vertex, 2 * kMaxAxes> items;
        size_t count = 0;

        const Vertex *begin() const { return items.data(); }
        const Vertex *end() const { return items.data() + count; }
    };

    /// None, if there are too many for a grid.
    Neighbours neighbours(Vertex v) const {
        Neighbours found;
        for (const Arc arc : edges_.graph.around(v)) {
            if (arc.weight < edges_.threshold)
                continue;
            if (found.count == found.items.size())
                return {};
            found.items[found.count++] = arc.to;
        }
        return found;
    }

    Vertex straight_on(Vertex previous, Vertex current) const {
        for (const Vertex next : neighbours(current))
            if (next != previous && across(current, previous, next) == kNone)
                return next;
        return kNone;
    }

    /// Empty if the way runs into a loop that misses the origin.
    Line walk(Vertex origin, Vertex first) const {
        Line line{{origin}};
        Vertex saved = origin; // Brent's cycle detection: renewed whenever the length reaches a power of two
        for (Vertex previous = origin, current = first; current != kNone && !line.periodic;) {
            if (current == saved)
                return {};
            line.vertices.push_back(current);
            if ((line.side() & (line.side() - 1)) == 0)
                saved = current;
            current = straight_on(previous, current);
            previous = line.vertices.back();
            line.periodic = current == origin;
        }
        return line;
    }

    /// Returns kNone, or the end of a line that `origin` lies in the middle of.
    Vertex trace_lines(Vertex origin, std::vector<Line> &lines) const {
        for (const Vertex first : neighbours(origin)) {
            if (std::any_of(lines.begin(), lines.end(), [&](const Line &l) { return l.vertices.back() == first; }))
                continue; // the way back round a ring
            Line line = walk(origin, first);
            if (line.vertices.empty()) {
                lines.clear();
                break;
            }
            if (!line.periodic && straight_on(first, origin) != kNone)
                return line.vertices.back();
            lines.push_back(std::move(line));
        }
        return kNone;
    }

    const StrongEdges &edges_;
};

bool accounts_for(const std::vector<Line> &lines, const StrongEdges &edges) {
    double vertices = 1;
    int64_t arcs = 0;
    for (const Line &line : lines) {
        vertices *= line.side();
        arcs += int64_t{2} * (edges.graph.vertices() / line.side()) * (line.side() - !line.periodic);
    }
    return !lines.empty() && vertices == edges.graph.vertices() && arcs == edges.arcs;
}

float weight_between(const Graph &graph, Vertex a, Vertex b) {
    const Span<Arc> arcs = graph.around(a);
    const Arc *const arc = std::find_if(arcs.begin(), arcs.end(), [&](Arc some) { return some.to == b; });
    return arc == arcs.end() ? 0 : arc->weight;
}

/// Turns the likeliest two axes of side 2 into one ring of four. Opposite neighbours exchange least with each other,
/// and much the same with the origin.
bool close_a_ring(std::vector<Line> &lines, const Surveyor &surveyor, const Graph &traffic) {
    const Vertex origin = lines.front().vertices.front();
    std::vector<std::tuple<float, float, size_t, size_t>> pairs;
    for (size_t i = 0; i < lines.size(); ++i)
        for (size_t j = i + 1; j < lines.size(); ++j)
            if (const Vertex a = lines[i].vertices[1], b = lines[j].vertices[1]; lines[i].side() + lines[j].side() == 4)
                pairs.emplace_back(weight_between(traffic, a, b),
                                   std::abs(weight_between(traffic, origin, a) - weight_between(traffic, origin, b)), i,
                                   j);
    if (pairs.empty())
        return false;
    const auto [diagonal, difference, i, j] = *std::min_element(pairs.begin(), pairs.end());
    const Vertex a = lines[i].vertices[1], b = lines[j].vertices[1], opposite = surveyor.across(origin, a, b);
    if (opposite == kNone || weight_between(traffic, origin, opposite) > 0)
        return false;
    lines[i] = {{origin, a, opposite, b}, true};
    lines.erase(lines.begin() + static_cast<ptrdiff_t>(j));
    return true;
}

void close_rings(std::vector<Line> &lines, const Surveyor &surveyor, const Graph &traffic) {
    const auto is_periodic = [](const Line &line) { return line.periodic; };
    while (lines.size() > kUsualAxes || std::any_of(lines.begin(), lines.end(), is_periodic))
        if (!close_a_ring(lines, surveyor, traffic))
            return;
}

/// Fills a box from its edges by closing squares.
class Filler {
public:
    Filler(const std::vector<Line> &lines, const Surveyor &surveyor, Vertex vertices)
        : lines_(lines), surveyor_(surveyor), stride_(lines.size(), 1), vertex_at_(vertices, kNone) {
        for (size_t axis = lines.size() - 1; axis > 0; --axis)
            stride_[axis - 1] = stride_[axis] * lines[axis].side();
        for (size_t axis = 0; axis < lines.size(); ++axis)
            for (int32_t step = 0; step < lines[axis].side(); ++step)
                vertex_at_[step * stride_[axis]] = lines[axis].vertices[step];
    }

    /// First the edges of each slab across axis 0, after which the slabs are independent.
    std::optional<Grid> fill(Workers &workers) {
        for (int32_t slab = 1; slab < lines_[0].side(); ++slab)
            for (size_t axis = 1; axis < lines_.size(); ++axis)
                for (int32_t step = 1; step < lines_[axis].side() && !failed_; ++step)
                    close_square(slab * stride_[0] + step * stride_[axis], stride_[0], stride_[axis]);
        const int32_t slabs = lines_[0].side();
        workers.for_each((slabs + kSlabsInStep - 1) / kSlabsInStep, [&](int32_t task) {
            fill_slabs(task * kSlabsInStep, std::min(slabs, (task + 1) * kSlabsInStep));
        });
        if (failed_ || !is_permutation())
            return std::nullopt;
        return finished_grid(workers);
    }

private:
    int32_t coordinate(int32_t cell, size_t axis) const { return cell / stride_[axis] % lines_[axis].side(); }

    void close_square(int32_t cell, int32_t back, int32_t aside) {
        vertex_at_[cell] =
            surveyor_.across(vertex_at_[cell - back - aside], vertex_at_[cell - back], vertex_at_[cell - aside]);
        if (vertex_at_[cell] == kNone)
            failed_ = true;
    }

    void fill_slabs(int32_t first, int32_t end) {
        for (int32_t cell = 0; cell < stride_[0] && !failed_; ++cell) {
            std::array<int32_t, 2> strides{};
            size_t found = 0;
            for (size_t axis = lines_.size() - 1; axis > 0 && found < 2; --axis)
                if (coordinate(cell, axis) > 0)
                    strides[found++] = stride_[axis];
            if (found < 2)
                continue;
            for (int32_t slab = first; slab < end; ++slab)
                close_square(slab * stride_[0] + cell, strides[0], strides[1]);
            for (int32_t slab = first; slab < end && !failed_; ++slab)
                surveyor_.prefetch(vertex_at_[slab * stride_[0] + cell]);
        }
    }

    bool is_permutation() const {
        std::vector<bool> seen(vertex_at_.size());
        for (const Vertex v : vertex_at_)
            seen[v] = true;
        return std::find(seen.begin(), seen.end(), false) == seen.end();
    }

    Grid finished_grid(Workers &workers) {
        Grid grid{{}, std::move(vertex_at_), {}};
        for (const Line &line : lines_)
            grid.axes.push_back({line.side(), line.periodic});
        resize_large(grid.coordinates, grid.vertex_at.size() * lines_.size());
        workers.for_ranges(span_of(grid.vertex_at).size(), [&](int64_t begin, int64_t end) {
            for (int64_t cell = begin; cell < end; ++cell)
                for (size_t axis = 0; axis < lines_.size(); ++axis)
                    grid.coordinates[grid.vertex_at[cell] * lines_.size() + axis] = coordinate(cell, axis);
        });
        return grid;
    }

    const std::vector<Line> &lines_;
    const Surveyor &surveyor_;
    std::vector<int32_t> stride_;
    std::vector<Vertex> vertex_at_;
    std::atomic<bool> failed_{false};
};

} // namespace

std::optional<Grid> recognise_lattice(const StrongEdges &edges, const Graph &traffic, Workers &workers) {
    const Surveyor surveyor(edges);
    std::vector<Line> lines = surveyor.lines_from_corner();
    if (!accounts_for(lines, edges))
        return std::nullopt;
    close_rings(lines, surveyor, traffic);
    if (lines.size() > kMaxAxes)
        return std::nullopt;

    // Ranks that are numbered in row-major order get their own axes back, in their own order and direction.
    for (Line &line : lines)
        if (line.periodic && line.vertices.back() < line.vertices[1])
            std::reverse(line.vertices.begin() + 1, line.vertices.end());
    std::sort(lines.begin(), lines.end(), [](const Line &a, const Line &b) { return a.vertices[1] > b.vertices[1]; });
    return Filler(lines, surveyor, edges.graph.vertices()).fill(workers);
}

} // namespace topomap::match
