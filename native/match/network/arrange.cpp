#include "match/network/arrange.hpp"

#include "match/network/assignment_search.hpp"
#include "match/network/evaluate.hpp"
#include "match/network/turn.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace topomap::match::network {
namespace {

constexpr double kShareOfClusters = 0.5;
// Pairs of children that all cliques together may add. A clique that is spread wider costs much the same anywhere.
constexpr double kCliquePairs = 1e8;

/// The row-major traffic between the children of a vertex that has a matrix.
struct Junction {
    int vertex;
    std::vector<double> bytes;
    std::vector<double> messages;
    double cost = 0;
};

std::vector<Junction> gather_junctions(const topomap_match_graph &traffic, const Machine &machine,
                                       const Placement &slots) {
    std::vector<Junction> junctions;
    std::vector<int> junction_of(machine.vertices(), kNone);
    const auto add = [&](const Parting &parting, Volume volume) {
        const topomap_network_matrix *matrix = machine.matrix(parting.vertex);
        if (matrix == nullptr)
            return;
        if (junction_of[parting.vertex] == kNone) {
            junction_of[parting.vertex] = static_cast<int>(junctions.size());
            const auto cells = static_cast<size_t>(matrix->size * matrix->size);
            junctions.push_back({parting.vertex, std::vector<double>(cells), std::vector<double>(cells)});
        }
        Junction &junction = junctions[junction_of[parting.vertex]];
        const int64_t cell = machine[parting.from].position * matrix->size + machine[parting.to].position;
        junction.bytes[cell] += volume.bytes;
        junction.messages[cell] += volume.messages;
        junction.cost += cost_of(volume, machine.price(parting));
    };
    for (int64_t flow = 0; flow < traffic.flows; ++flow)
        add(machine.parting(slots[traffic.src[flow]], slots[traffic.dst[flow]]), volume_of_flow(traffic, flow));
    CliqueSpread spread(machine);
    for (int index = 0; index < traffic.clique_count; ++index) {
        const Clique clique(traffic.cliques[index]);
        spread.count(clique, slots.data());
        spread.for_matrix_pairs(static_cast<size_t>(std::sqrt(kCliquePairs / traffic.clique_count)),
                                [&](const Parting &parting, double pairs) { add(parting, clique.volume(pairs)); });
    }
    const auto is_free = [](const Junction &junction) { return junction.cost == 0; };
    junctions.erase(std::remove_if(junctions.begin(), junctions.end(), is_free), junctions.end());
    return junctions;
}

void follow(Places &places, const Places &step) {
    for (int &place : places)
        place = step[place];
}

/// The children in each cluster of a layer. They follow the finest layer, so that finer clusters move whole.
Groups members_of_clusters(const topomap_network_matrix &matrix, int layer) {
    const int32_t *cluster = matrix.cluster + layer * matrix.size;
    const int32_t *finest = matrix.cluster + (matrix.layers - 1) * matrix.size;
    std::vector<int> items(matrix.size);
    std::iota(items.begin(), items.end(), 0);
    std::stable_sort(items.begin(), items.end(), [&](int a, int b) { return finest[a] < finest[b]; });
    Groups members(1 + *std::max_element(cluster, cluster + matrix.size));
    for (const int item : items)
        members[cluster[item]].push_back(item);
    return members;
}

/// The clusters that lie in each cluster of the layer above. The layer after the last is that of single children.
Groups siblings(const topomap_network_matrix &matrix, int layer, const Groups &members) {
    Groups groups;
    for (size_t cluster = 0; cluster < members.size(); ++cluster) {
        const size_t above = layer == 0 ? 0 : matrix.cluster[(layer - 1) * matrix.size + members[cluster].front()];
        groups.resize(std::max(groups.size(), above + 1));
        groups[above].push_back(static_cast<int>(cluster));
    }
    return groups;
}

/// Orients siblings, and searches on from there.
Places settle(Assignment assignment, const Groups &groups, const Budget &budget) {
    Places places = turn_pairs(assignment, groups);
    if (assignment.cost(places) >= assignment.cost(assignment.start()))
        places = assignment.start();
    restart_from(assignment, places);
    // Melting would find orders that are as good for these clusters, and part the neighbours of finer ones.
    follow(places, search_assignment(assignment, false, budget));
    return places;
}

/// Swaps of single children cannot carry a whole location or rack elsewhere, so the clusters of each layer go first.
Places exchange_clusters(const Assignment &assignment, const topomap_network_matrix &matrix, int layer,
                         const Budget &budget) {
    const Groups members = members_of_clusters(matrix, layer);
    const Places coarse = settle(clustered(assignment, members), siblings(matrix, layer, members), budget);
    Places places(assignment.size());
    for (size_t from = 0; from < members.size(); ++from)
        for (size_t index = 0; index < members[from].size(); ++index)
            places[members[from][index]] = members[coarse[from]][index];
    return places;
}

/// The position among the children to which the ranks of each child should go.
Places arrange_children(Junction junction, const Machine &machine, const std::vector<int> &kind, Arranging how,
                        const Budget &budget) {
    const topomap_network_matrix &matrix = *machine.matrix(junction.vertex);
    Assignment assignment;
    for (const int child : machine.children(junction.vertex))
        assignment.kind.push_back(kind[child]);
    assignment.add(junction.bytes.data(), matrix.per_byte, junction.cost);
    assignment.add(junction.messages.data(), matrix.per_message, junction.cost);
    junction = {};
    if (how == Arranging::kFreely)
        return search_assignment(assignment, true, budget);

    Places places = assignment.start();
    for (int layer = 0; layer < matrix.layers && !budget.monitor.out_of_time(); ++layer) {
        const Budget part = budget.part(kShareOfClusters / static_cast<double>(matrix.layers), 1 + layer);
        const Places step = exchange_clusters(assignment, matrix, layer, part);
        restart_from(assignment, step);
        follow(places, step);
    }
    Groups singles;
    for (const int child : assignment.start())
        singles.push_back({child});
    const Groups groups = siblings(matrix, static_cast<int>(matrix.layers), singles);
    follow(places, settle(std::move(assignment), groups, budget.part(1 - kShareOfClusters, 0)));
    return places;
}

} // namespace

void arrange_branches(const topomap_match_graph &traffic, const Machine &machine, const std::vector<int> &kind,
                      Arranging how, Placement &slots, const Budget &budget) {
    std::vector<Junction> junctions = gather_junctions(traffic, machine, slots);
    double cost = 0;
    for (const Junction &junction : junctions)
        cost += junction.cost;

    // How many slots the ranks of each vertex move by. Exchanged branches are alike, so moves at several depths add up.
    std::vector<int> shift(machine.vertices());
    budget.workers.for_each(static_cast<int>(junctions.size()), [&](int index) {
        if (budget.monitor.out_of_time())
            return;
        const int vertex = junctions[index].vertex;
        const Budget part = budget.part(junctions[index].cost / cost, vertex);
        const Places places = arrange_children(std::move(junctions[index]), machine, kind, how, part);
        const std::vector<int> children = machine.children(vertex);
        for (size_t child = 0; child < children.size(); ++child)
            shift[children[child]] = machine[children[places[child]]].first_slot - machine[children[child]].first_slot;
    });
    for (int vertex = 1; vertex < machine.vertices(); ++vertex)
        shift[vertex] += shift[machine[vertex].parent];
    for (Slot &slot : slots)
        slot += shift[machine.leaf(slot)];
}

} // namespace topomap::match::network
