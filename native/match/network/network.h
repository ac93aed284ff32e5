/* True costs and link loads of a placement, and its improvement on machines that are not trees.
 *
 * No flow may go from a rank to itself.
 * Each function returns a topomap_match_status. The caller answers for the indexes in everything but the traffic.
 */
#ifndef TOPOMAP_MATCH_NETWORK_H
#define TOPOMAP_MATCH_NETWORK_H

#include "match/match.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Row-major costs between the `size` children of a vertex. Each of the `layers` rows of `cluster`, coarsest first,
 * numbers clusters of near children from 0, depth first. */
struct topomap_network_matrix {
    int64_t size, layers;
    const double *per_byte, *per_message;
    const int32_t *cluster;
};

/* A tree whose true costs differ in places. `matrix_of_vertex` indexes `matrices`, or is -1. */
struct topomap_network_machine {
    const struct topomap_match_tree *tree;
    const int32_t *matrix_of_vertex;
    const struct topomap_network_matrix *matrices;
};

/* A graph whose first vertices are host groups. Routes have the fewest links, pass only through relays, and fork in
 * proportion to bandwidth. Arc 2l is link l from a to b, and arc 2l + 1 is the way back. */
struct topomap_network_routes {
    int64_t vertices, host_groups, links;
    const uint8_t *relays;
    const int32_t *a, *b;
    const double *bandwidth;
};

/* The links whose loads count: each host's NIC, then the tree links, then the links of `routes`. Each has two loads,
 * outward and inward. A tree link joins a vertex to its siblings; `tree_link_of_vertex` is -1 where there is none.
 * Without hosts, the arrays by slot and by host are null. Without host groups, so is `group_of_host`.
 * `per_byte` is the time that a byte takes on each link, or 0 for a link to be ignored. */
struct topomap_network_links {
    int64_t hosts, tree_links;
    const int32_t *host_of_slot, *group_of_host, *tree_link_of_vertex;
    const double *per_byte;
    struct topomap_network_routes routes;
};

/* Fills sums[from][to] with the mean sum of `by_link` along the routes, or infinity where there is no route. */
TOPOMAP_MATCH_API int topomap_network_route_sums(const struct topomap_network_routes *routes, const double *by_link,
                                                 double *sums);

/* Adds the routes of demand[from][to] to `loads`, by arc. Demand that has no route is dropped. */
TOPOMAP_MATCH_API int topomap_network_route_loads(const struct topomap_network_routes *routes, const double *demand,
                                                  double *loads);

/* Gives the cost of putting each rank on slot[rank]. Fills `parted_bytes` with the bytes whose paths part at each
 * vertex, and `loads` with the bytes on each link. */
TOPOMAP_MATCH_API int topomap_network_evaluate(const struct topomap_match_graph *traffic,
                                               const struct topomap_network_machine *machine,
                                               const struct topomap_network_links *links, const int32_t *slot,
                                               double *cost, double *parted_bytes, double *loads);

/* Improves the valid placement in `slot`: lowers its true cost, and then, on several hosts, spends up to 3% of that
 * on the busiest link where that gains more. The result never costs more than ranks in order, if `within` allows
 * those. `within` and `options` are as for topomap_match. */
TOPOMAP_MATCH_API int topomap_network_refine(const struct topomap_match_graph *traffic,
                                             const struct topomap_network_machine *machine,
                                             const struct topomap_network_links *links, const int32_t *within,
                                             const struct topomap_match_options *options, int32_t *slot);

/* Gives a cost that no placement of one rank per slot can beat. */
TOPOMAP_MATCH_API int topomap_network_lower_bound(const struct topomap_match_graph *traffic,
                                                  const struct topomap_network_machine *machine, double *bound);

#ifdef __cplusplus
}
#endif

#endif
