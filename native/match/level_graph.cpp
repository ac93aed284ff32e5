#include "match/level_graph.hpp"

#include "match/row_builder.hpp"

#include <algorithm>
#include <cmath>

namespace topomap::match {
namespace {

// A clique's stand-in has up to twice this many arcs at a vertex, and its cuts err by about 1 / sqrt(arcs).
constexpr int32_t kCliqueReach = 16;

/// Members stand in a ring, and each is joined to those a few fixed distances ahead of it and behind it.
struct Ring {
    std::vector<Vertex> members;
    std::vector<int32_t> distances;
    double weight;
};

struct Seat {
    int32_t ring;
    int32_t position;
};

std::vector<Vertex> complement(const std::vector<Vertex> &members, Vertex vertices) {
    std::vector<bool> inside(vertices);
    for (const Vertex member : members)
        inside[member] = true;
    std::vector<Vertex> others;
    for (Vertex v = 0; v < vertices; ++v)
        if (!inside[v])
            others.push_back(v);
    return others;
}

Ring ring_for(std::vector<Vertex> members, double pair_weight, Random &random) {
    const auto size = static_cast<int32_t>(members.size());
    Ring ring{std::move(members), identity(size), pair_weight};
    ring.distances.erase(ring.distances.begin());
    if (size - 1 <= 2 * kCliqueReach)
        return ring;

    ring.distances.resize((size - 1) / 2);
    random.shuffle(ring.distances);
    random.shuffle(ring.members);
    ring.distances.resize(kCliqueReach);
    for (int32_t index = 0; index < kCliqueReach; ++index)
        ring.distances.push_back(size - ring.distances[index]);
    ring.weight *= (size - 1.0) / (2 * kCliqueReach);
    return ring;
}

std::vector<Ring> rings_for(const Flows &flows, Price price, Vertex vertices, bool equal_blocks, Random &random) {
    std::vector<Ring> rings;
    for (const Clique &clique : flows.cliques) {
        // Among blocks of one size, gathering a set is the same as gathering all the others.
        const auto size = static_cast<Vertex>(clique.members.size());
        const bool trade = size == vertices || (equal_blocks && size > vertices / 2);
        std::vector<Vertex> members = trade ? complement(clique.members, vertices) : clique.members;
        if (members.size() > 1)
            rings.push_back(ring_for(std::move(members), price.of(clique.bytes, clique.messages), random));
    }
    return rings;
}

double total_weight(const Flows &flows, Price price, const std::vector<Ring> &rings) {
    double total = 0;
    for (const Arc &arc : flows.graph.arcs)
        total += price.of(arc.weight, flows.messages_on(arc));
    for (const Ring &ring : rings)
        total += ring.weight * static_cast<double>(ring.members.size() * ring.distances.size());
    return total;
}

} // namespace

Graph level_graph(const Flows &flows, Price price, Vertex vertices, bool equal_blocks, Random random) {
    const std::vector<Ring> rings = rings_for(flows, price, vertices, equal_blocks, random);
    std::vector<std::vector<Seat>> seats(vertices);
    for (int32_t ring = 0; ring < span_of(rings).size(); ++ring)
        for (int32_t position = 0; position < span_of(rings[ring].members).size(); ++position)
            seats[rings[ring].members[position]].push_back({ring, position});

    const double scale = weight_scale(total_weight(flows, price, rings));
    Graph graph;
    graph.arcs.reserve(flows.graph.arcs.size());
    RowBuilder row(vertices);
    const auto add = [&](Vertex to, double weight) {
        if (weight > 0)
            row.add(to, std::ceil(weight * scale));
    };
    for (Vertex v = 0; v < vertices; ++v) {
        if (v < flows.vertices())
            for (const Arc &arc : flows.graph.around(v))
                add(arc.to, price.of(arc.weight, flows.messages_on(arc)));
        for (const Seat seat : seats[v]) {
            const Ring &ring = rings[seat.ring];
            for (const int32_t distance : ring.distances)
                add(ring.members[(seat.position + distance) % ring.members.size()], ring.weight);
        }
        row.append_to(graph, 1);
    }
    return graph;
}

} // namespace topomap::match
