#include "match/network/machine.hpp"

namespace topomap::match::network {

Machine::Machine(const topomap_network_machine &machine)
    : given_(machine), tree_(*machine.tree), vertices_(tree_.vertices) {
    const int count = vertices();
    std::vector<int> child_count(count);
    for (int vertex = 0; vertex < count; ++vertex) {
        const int parent = tree_.parent[vertex];
        const bool childless = vertex + 1 == count || tree_.parent[vertex + 1] != vertex;
        vertices_[vertex] = {parent, parent < 0 ? 0 : child_count[parent]++, slots(), childless ? 1 : 0};
        if (childless)
            leaves_.push_back(vertex);
    }
    for (int vertex = count - 1; vertex > 0; --vertex)
        vertices_[vertices_[vertex].parent].slots += vertices_[vertex].slots;
}

std::vector<int> Machine::children(int vertex) const {
    std::vector<int> children;
    const int last_leaf = leaves_[vertices_[vertex].first_slot + vertices_[vertex].slots - 1];
    for (int child = vertex + 1; child <= last_leaf;) {
        children.push_back(child);
        child = leaves_[vertices_[child].first_slot + vertices_[child].slots - 1] + 1;
    }
    return children;
}

} // namespace topomap::match::network
