/* The matcher's C interface. Calls share no state, so any number may run at once. Nothing is printed or thrown. */
#ifndef TOPOMAP_MATCH_H
#define TOPOMAP_MATCH_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TOPOMAP_MATCH_API __attribute__((visibility("default")))

enum topomap_match_status {
    TOPOMAP_MATCH_OK = 0,
    TOPOMAP_MATCH_INVALID = 1,    /* an index out of range, a negative or infinite number, or a malformed tree */
    TOPOMAP_MATCH_INFEASIBLE = 2, /* some part of the tree must take more ranks than it has slots */
    TOPOMAP_MATCH_STOPPED = 3,
    TOPOMAP_MATCH_NO_MEMORY = 4,
    TOPOMAP_MATCH_FAILED = 5 /* a bug */
};

enum topomap_match_effort { TOPOMAP_MATCH_FAST = 0, TOPOMAP_MATCH_DEFAULT = 1, TOPOMAP_MATCH_BEST = 2 };

/* Every member sends this much to every other member. Members are distinct. */
struct topomap_match_clique {
    int32_t size;
    const int32_t *members;
    double bytes;
    double messages;
};

/* Flows may repeat, in either direction, and each counts once. A rank's flow to itself is ignored. */
struct topomap_match_graph {
    int32_t ranks;
    int64_t flows;
    const int32_t *src;
    const int32_t *dst;
    const double *bytes;
    const double *messages; /* may be NULL */
    int32_t clique_count;
    const struct topomap_match_clique *cliques;
};

/* Vertices are numbered depth first from the root, whose parent is -1; the leaves in that order are the slots.
 * A flow costs bytes * per_byte[v] + messages * per_message[v], where v is the vertex at which its paths part. */
struct topomap_match_tree {
    int32_t vertices;
    const int32_t *parent;
    const double *per_byte;
    const double *per_message; /* may be NULL */
};

/* Shared with another thread while a call runs: it may read the progress, and set `stop` to end the call. */
struct topomap_match_monitor {
    int32_t stop;
    int32_t done_ppm;
};

struct topomap_match_options {
    int32_t effort;
    int32_t threads; /* the caller's included; the result does not depend on it */
    uint64_t seed;
    double time_limit_s;                   /* if positive, the search is cut short then, and is not repeatable */
    struct topomap_match_monitor *monitor; /* may be NULL */
};

/* Gives each rank a slot of its own in `slot`, at a total cost no higher than that of ranks in order.
 * Unless `within` is NULL, each rank ends below the tree's vertex `within[rank]`. Returns a topomap_match_status. */
TOPOMAP_MATCH_API int topomap_match(const struct topomap_match_graph *graph, const struct topomap_match_tree *tree,
                                    const int32_t *within, const struct topomap_match_options *options, int32_t *slot);

#define TOPOMAP_MATCH_MAX_AXES 8

struct topomap_match_grid {
    int32_t axes; /* 0 if there is no grid */
    int32_t side[TOPOMAP_MATCH_MAX_AXES];
    int32_t periodic[TOPOMAP_MATCH_MAX_AXES];
    double share; /* of the flows' bytes, between neighbours on the grid, diagonal ones included */
};

/* Looks for a process grid in the heaviest flows, however the ranks are numbered. If there is one, `cell` receives
 * each rank's position in row-major order. Of the options, only threads and monitor count. */
TOPOMAP_MATCH_API int topomap_match_detect_grid(const struct topomap_match_graph *graph,
                                                const struct topomap_match_options *options,
                                                struct topomap_match_grid *grid, int32_t *cell);

#ifdef __cplusplus
}
#endif

#endif
