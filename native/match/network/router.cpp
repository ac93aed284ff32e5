#include "match/network/router.hpp"

#include <algorithm>
#include <limits>

namespace topomap::match::network {

Router::Router(const topomap_network_routes &routes)
    : routes_(routes), arcs_(routes.vertices), hops_to_(routes.host_groups), passing_(routes.vertices) {
    for (int link = 0; link < routes.links; ++link) {
        arcs_[routes.a[link]].push_back({2 * link, routes.b[link], routes.bandwidth[link]});
        arcs_[routes.b[link]].push_back({2 * link + 1, routes.a[link], routes.bandwidth[link]});
    }
}

void Router::search_towards(int to) {
    std::vector<int> &hops = hops_to_[to];
    hops.assign(arcs_.size(), -1);
    hops[to] = 0;
    order_.assign(1, to);
    for (size_t next = 0; next < order_.size(); ++next) {
        const int vertex = order_[next];
        if (vertex != to && routes_.relays[vertex] == 0)
            continue;
        for (const Arc &arc : arcs_[vertex]) {
            if (hops[arc.head] < 0) {
                hops[arc.head] = hops[vertex] + 1;
                order_.push_back(arc.head);
            }
        }
    }
}

template <class Visit>
void Router::for_each_fork(int vertex, int to, Visit visit) const {
    const std::vector<int> &hops = hops_to_[to];
    if (hops[vertex] <= 0)
        return;
    const auto leads_on = [&](const Arc &arc) {
        return hops[arc.head] == hops[vertex] - 1 && (arc.head == to || routes_.relays[arc.head] != 0);
    };
    double bandwidth = 0;
    for (const Arc &arc : arcs_[vertex])
        bandwidth += leads_on(arc) ? arc.bandwidth : 0;
    for (const Arc &arc : arcs_[vertex])
        if (leads_on(arc))
            visit(arc, arc.bandwidth / bandwidth);
}

void Router::sums(const double *by_link, double *sums) {
    std::vector<double> ahead;
    for (int to = 0; to < routes_.host_groups; ++to) {
        search_towards(to);
        ahead.assign(arcs_.size(), std::numeric_limits<double>::infinity());
        for (const int vertex : order_) {
            double sum = 0;
            for_each_fork(vertex, to, [&](const Arc &arc, double share) {
                sum += share * (by_link[arc.index / 2] + ahead[arc.head]);
            });
            ahead[vertex] = sum;
        }
        for (int from = 0; from < routes_.host_groups; ++from)
            sums[from * routes_.host_groups + to] = ahead[from];
    }
}

void Router::add_loads(const double *demand, double *loads) {
    std::vector<double> passing;
    for (int to = 0; to < routes_.host_groups; ++to) {
        search_towards(to);
        passing.assign(arcs_.size(), 0);
        for (int from = 0; from < routes_.host_groups; ++from)
            passing[from] = demand[from * routes_.host_groups + to];
        std::for_each(order_.rbegin(), order_.rend(), [&](int vertex) {
            if (passing[vertex] == 0)
                return;
            for_each_fork(vertex, to, [&](const Arc &arc, double share) {
                loads[arc.index] += share * passing[vertex];
                passing[arc.head] += share * passing[vertex];
            });
        });
    }
}

std::vector<ArcShare> Router::route(int from, int to) {
    if (hops_to_[to].empty())
        search_towards(to);
    std::vector<ArcShare> route;
    passing_.clear();
    passing_.add(from, 1);
    // The tally lists vertices breadth first, so each has all of its flow before it passes that on.
    for (size_t next = 0; next < passing_.used().size(); ++next) {
        const int vertex = passing_.used()[next];
        for_each_fork(vertex, to, [&](const Arc &arc, double share) {
            route.push_back({arc.index, static_cast<float>(share * passing_[vertex])});
            passing_.add(arc.head, share * passing_[vertex]);
        });
    }
    return route;
}

} // namespace topomap::match::network
