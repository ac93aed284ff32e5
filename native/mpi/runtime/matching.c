#include "mpi/runtime/matching.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "match/match.h"
#include "mpi/interposer/interposer.h"

/* It lies beside this library. Only a rank that matches pays for loading it. */
#define MATCHER_FILE "libtopomap_match_guest.so"

/* From topomap/launch/runtime.py: the cost of crossing each depth, as whole numbers with commas between. */
#define COSTS_VARIABLE "TOPOMAP_RUNTIME_COSTS"

/* Costs closer than this differ only by the order in which they were added up. */
#define ROUNDING 1e-9

typedef __typeof__(topomap_match) match_function;

/* The members as a tree. */
struct machine {
    int depths;
    double *cost;        /* by depth, and then 0 for members that never part */
    struct member *slot; /* the members in the order of the leaves */
    int vertices;
    int32_t *parent;
    double *per_byte;
};

static match_function *load_matcher(void) {
    Dl_info self;
    const char *slash = dladdr((void *)load_matcher, &self) ? strrchr(self.dli_fname, '/') : NULL;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%.*s" MATCHER_FILE, slash ? (int)(slash + 1 - self.dli_fname) : 0,
                   slash ? self.dli_fname : "");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *function = library ? dlsym(library, "topomap_match") : NULL;
    if (!function)
        warn_once("matcher", "ranks are not reordered: %s", dlerror());
    return (match_function *)function;
}

static double *read_costs(int depths) {
    double *cost = job_allocate(depths + 1, sizeof *cost);
    char *text = getenv(COSTS_VARIABLE);
    for (int depth = 0; text && depth < depths; depth++) {
        cost[depth] = (double)strtoull(text, &text, 10);
        text += *text == ',';
    }
    return cost;
}

int machine_depths(void) {
    return 1 + (int)plan_file_levels(job.plan);
}

int host_depth(void) {
    for (uint32_t level = 0; plan_file_level_name(job.plan, level); level++)
        if (strcmp(plan_file_level_name(job.plan, level), "host") == 0)
            return 1 + (int)level;
    return 0;
}

uint32_t colour_at(const struct member *member, int depth) {
    return depth == 0 ? (uint32_t)member->location : member->colours[depth - 1];
}

static int parting_depth(const struct member *a, const struct member *b, int depths) {
    int depth = 0;
    while (depth < depths && colour_at(a, depth) == colour_at(b, depth))
        depth++;
    return depth;
}

static int by_place(const void *first, const void *second, void *machine) {
    const struct member *a = first;
    const struct member *b = second;
    int depths = ((const struct machine *)machine)->depths;
    int depth = parting_depth(a, b, depths);
    if (depth == depths)
        return a->rank - b->rank;
    return colour_at(a, depth) < colour_at(b, depth) ? -1 : 1;
}

/* Adds the subtree over the slots from `first` to before `end`. No vertex has just one child. */
static void add_branch(struct machine *machine, int parent, int first, int end) {
    int vertex = machine->vertices++;
    machine->parent[vertex] = parent;
    if (end - first == 1)
        return;
    const struct member *slot = machine->slot;
    int depth = parting_depth(&slot[first], &slot[end - 1], machine->depths);
    machine->per_byte[vertex] = machine->cost[depth];
    for (int next = first + 1; next <= end; next++) {
        if (next == end || parting_depth(&slot[first], &slot[next], machine->depths) == depth) {
            add_branch(machine, vertex, first, next);
            first = next;
        }
    }
}

static struct machine machine_of(const struct member *members, int count) {
    int depths = machine_depths();
    struct machine machine = {
        .depths = depths,
        .cost = read_costs(depths),
        .slot = job_allocate(count, sizeof *machine.slot),
        .parent = job_allocate(2 * (size_t)count, sizeof *machine.parent),
        .per_byte = job_allocate(2 * (size_t)count, sizeof *machine.per_byte),
    };
    memcpy(machine.slot, members, count * sizeof *members);
    qsort_r(machine.slot, count, sizeof *machine.slot, by_place, &machine);
    add_branch(&machine, -1, 0, count);
    return machine;
}

static void machine_free(struct machine *machine) {
    free(machine->cost);
    free(machine->slot);
    free(machine->parent);
    free(machine->per_byte);
}

static bool solve(const struct machine *machine, int count, const struct edge *edges, int edge_count, int32_t *slot) {
    match_function *match = load_matcher();
    int32_t *from = job_allocate(edge_count, sizeof *from);
    int32_t *to = job_allocate(edge_count, sizeof *to);
    double *weights = job_allocate(edge_count, sizeof *weights);
    for (int i = 0; i < edge_count; i++) {
        from[i] = edges[i].from;
        to[i] = edges[i].to;
        weights[i] = edges[i].weight;
    }
    struct topomap_match_graph graph = {.ranks = count, .flows = edge_count, .src = from, .dst = to, .bytes = weights};
    struct topomap_match_tree tree = {machine->vertices, machine->parent, machine->per_byte, NULL};
    struct topomap_match_options options = {.effort = TOPOMAP_MATCH_DEFAULT, .threads = 1};
    bool solved = match && match(&graph, &tree, NULL, &options, slot) == TOPOMAP_MATCH_OK;
    free(from);
    free(to);
    free(weights);
    return solved;
}

/* Vertex v is `holders[index[v]]`, or `holders[v]` without an index. */
static double total_cost(const struct machine *machine, const struct member *holders, const int32_t *index,
                         const struct edge *edges, int edge_count) {
    double total = 0;
    for (int i = 0; i < edge_count; i++) {
        const struct member *from = &holders[index ? index[edges[i].from] : edges[i].from];
        const struct member *to = &holders[index ? index[edges[i].to] : edges[i].to];
        total += edges[i].weight * machine->cost[parting_depth(from, to, machine->depths)];
    }
    return total;
}

bool match_members(const struct member *members, int count, const struct edge *edges, int edge_count, int *vertex) {
    struct machine machine = machine_of(members, count);
    int32_t *slot = job_allocate(count, sizeof *slot);
    bool gains = solve(&machine, count, edges, edge_count, slot) &&
                 total_cost(&machine, machine.slot, slot, edges, edge_count) <
                     total_cost(&machine, members, NULL, edges, edge_count) * (1 - ROUNDING);
    for (int v = 0; gains && v < count; v++)
        vertex[machine.slot[slot[v]].rank] = v;
    free(slot);
    machine_free(&machine);
    return gains;
}
