// The cost of a placement and the load on each link.
#pragma once

#include "match/network/machine.hpp"
#include "match/network/tally.hpp"

#include <vector>

namespace topomap::match::network {

/// The position of each load in an array that is laid out as `topomap_network_links` says.
class LoadIndex {
public:
    explicit LoadIndex(const topomap_network_links &links) : links_(links) {}

    int size() const { return first_arc() + 2 * static_cast<int>(links_.routes.links); }
    int first_arc() const { return 2 * static_cast<int>(links_.hosts + links_.tree_links); }
    static int nic_out(int host) { return 2 * host; }
    static int nic_in(int host) { return 2 * host + 1; }

    /// Calls add(position) for each tree link that a flow takes.
    template <class Add>
    void for_tree_links(const Parting &parting, Add add) const {
        if (const int out = tree_link_out(parting.from); out >= 0)
            add(out);
        if (const int out = tree_link_out(parting.to); out >= 0)
            add(out + 1);
    }

    /// Negative for a vertex that has no link.
    int tree_link_out(int vertex) const {
        const int link = links_.tree_link_of_vertex[vertex];
        return link < 0 ? -1 : 2 * (static_cast<int>(links_.hosts) + link);
    }

private:
    const topomap_network_links &links_;
};

struct Evaluation {
    double cost = 0;
    std::vector<double> parted_bytes;
    std::vector<double> loads;
};

Evaluation evaluate(const topomap_match_graph &traffic, const Machine &machine, const topomap_network_links &links,
                    const int32_t *slot);

/// How the members of one clique lie in the tree.
class CliqueSpread {
public:
    explicit CliqueSpread(const Machine &machine);

    void count(const Clique &clique, const int32_t *slot);
    double members_below(int vertex) const { return below_[vertex]; }

    /// The vertices other than the root that hold members, with the children of each matrix adjacent.
    const std::vector<int> &occupied() const { return occupied_; }

    /// Calls visit(parting, pairs) for each two children of a vertex with a matrix, if at most `limit` hold members.
    template <class Visit>
    void for_matrix_pairs(size_t limit, Visit visit) const {
        for (size_t first = 0, last = 0; first < occupied_.size(); first = last) {
            const int parent = machine_[occupied_[first]].parent;
            while (last < occupied_.size() && machine_[occupied_[last]].parent == parent)
                ++last;
            if (machine_.matrix(parent) == nullptr || last - first > limit)
                continue;
            for (size_t i = first; i < last; ++i)
                for (size_t j = first; j < last; ++j)
                    if (i != j)
                        visit(Parting{parent, occupied_[i], occupied_[j]}, below_[occupied_[i]] * below_[occupied_[j]]);
        }
    }

private:
    const Machine &machine_;
    Tally below_;
    std::vector<int> occupied_;
};

} // namespace topomap::match::network
