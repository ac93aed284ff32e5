// Routes between the host groups of a fabric graph, as `topomap_network_routes` defines them.
#pragma once

#include "match/network/network.h"
#include "match/network/tally.hpp"

#include <vector>

namespace topomap::match::network {

struct ArcShare {
    int arc;
    float share;
};

/// Remembers what it has worked out, so each thread needs its own.
class Router {
public:
    explicit Router(const topomap_network_routes &routes);

    void sums(const double *by_link, double *sums);
    void add_loads(const double *demand, double *loads);

    /// The part of a flow between two host groups that takes each arc.
    std::vector<ArcShare> route(int from, int to);

private:
    struct Arc {
        int index;
        int head;
        double bandwidth;
    };

    /// Fills `order_` with the vertices that reach `to`, nearest first.
    void search_towards(int to);

    /// Calls visit(arc, share) for each arc that leads from a vertex one hop nearer to `to`.
    template <class Visit>
    void for_each_fork(int vertex, int to, Visit visit) const;

    const topomap_network_routes &routes_;
    std::vector<std::vector<Arc>> arcs_;
    std::vector<std::vector<int>> hops_to_;
    std::vector<int> order_;
    Tally passing_;
};

} // namespace topomap::match::network
