#include "mpi/runtime/grids.h"

#include <limits.h>
#include <stdlib.h>

#include "guest/map.h"

/* How much more a link weighs on an axis that lies wholly within hosts, in an order that is to keep it there. */
enum { KEEPING_WEIGHT = 100 };

struct axis {
    int side, stride;
    bool is_periodic;
};

/* Without the axes of one cell. */
struct shape {
    int cells, axes;
    struct axis axis[CHAR_BIT * sizeof(int)];
};

static struct shape shape_of(const struct grid *grid) {
    struct shape shape = {.cells = grid->cells};
    for (int axis = grid->axes - 1, stride = 1; axis >= 0; stride *= grid->sides[axis--])
        if (grid->sides[axis] > 1)
            shape.axis[shape.axes++] = (struct axis){grid->sides[axis], stride, grid->periodic[axis]};
    return shape;
}

static int coordinate(int cell, struct axis axis) {
    return cell / axis.stride % axis.side;
}

/* -1 at the end of the grid. */
static int next_cell(int cell, struct axis axis) {
    if (coordinate(cell, axis) < axis.side - 1)
        return cell + axis.stride;
    return axis.is_periodic ? cell - (axis.side - 1) * axis.stride : -1;
}

/* Below, `part` says for each cell in which part of the machine it is. Returns the share of links that leave a part. */
static double cut_share(const struct shape *shape, struct axis axis, const uint64_t *part) {
    int links = 0;
    int cut = 0;
    for (int cell = 0; cell < shape->cells; cell++) {
        int next = next_cell(cell, axis);
        links += next >= 0;
        cut += next >= 0 && part[cell] != part[next];
    }
    return (double)cut / links;
}

static int ascending(const void *first, const void *second) {
    uint64_t a = *(const uint64_t *)first;
    uint64_t b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* The pairs of cells that share a part, and a line along `axis` or else a plane across it. */
static int64_t pairs_together(const struct shape *shape, struct axis axis, bool in_lines, const uint64_t *part) {
    uint64_t *keys = job_allocate(shape->cells, sizeof *keys);
    for (int cell = 0; cell < shape->cells; cell++) {
        int position = coordinate(cell, axis);
        keys[cell] = digest_word(part[cell], in_lines ? cell - position * axis.stride : position);
    }
    qsort(keys, shape->cells, sizeof *keys, ascending);
    int64_t pairs = 0;
    for (int i = 1, earlier = 0; i < shape->cells; i++) {
        earlier = keys[i] == keys[i - 1] ? earlier + 1 : 0;
        pairs += earlier;
    }
    free(keys);
    return pairs;
}

enum change { WORSE, SAME, BETTER };

static enum change change_between(const struct shape *shape, const uint64_t *before, const uint64_t *after) {
    /* Large collectives of the whole grid pass their data round in the order of ranks. */
    struct axis ring = {shape->cells, 1, true};
    if (cut_share(shape, ring, after) > cut_share(shape, ring, before))
        return WORSE;
    enum change change = SAME;
    for (const struct axis *axis = shape->axis; axis < shape->axis + shape->axes; axis++) {
        double gain = cut_share(shape, *axis, before) - cut_share(shape, *axis, after);
        if (gain < 0 || pairs_together(shape, *axis, true, after) < pairs_together(shape, *axis, true, before) ||
            pairs_together(shape, *axis, false, after) < pairs_together(shape, *axis, false, before))
            return WORSE;
        change = gain > 0 ? BETTER : change;
    }
    return change;
}

/* Judges the machine's levels from the outside in. A gain in the network outweighs whatever happens within hosts. */
static bool is_harmless_gain(const struct shape *shape, const struct member *members, const int *vertex) {
    uint64_t *before = job_allocate(2 * (size_t)shape->cells, sizeof *before);
    uint64_t *after = before + shape->cells;
    enum change verdict = SAME;
    for (int depth = 0, last = host_depth(); depth < machine_depths(); depth++) {
        for (int rank = 0; rank < shape->cells; rank++)
            after[vertex[rank]] = before[rank] = digest_word(before[rank], colour_at(&members[rank], depth));
        enum change change = change_between(shape, before, after);
        verdict = change == SAME ? verdict : change;
        if (verdict == WORSE || (verdict == BETTER && depth >= last))
            break;
    }
    free(before);
    return verdict == BETTER;
}

static bool match_links(const struct shape *shape, const struct member *members, int keeping_weight, int *vertex) {
    uint64_t *host = job_allocate(shape->cells, sizeof *host);
    for (int cell = 0; cell < shape->cells; cell++)
        host[cell] = members[cell].host;
    struct edge *edges = job_allocate((size_t)shape->axes * shape->cells, sizeof *edges);
    int count = 0;
    for (const struct axis *axis = shape->axis; axis < shape->axis + shape->axes; axis++) {
        int weight = 1 + (int)(keeping_weight * (1 - cut_share(shape, *axis, host)));
        for (int cell = 0; cell < shape->cells; cell++)
            if (next_cell(cell, *axis) >= 0)
                edges[count++] = (struct edge){cell, next_cell(cell, *axis), weight};
    }
    bool gains = match_members(members, shape->cells, edges, count, vertex);
    free(edges);
    free(host);
    return gains;
}

enum grid_order match_grid(const struct member *members, const struct grid *grid, int *vertex) {
    struct shape shape = shape_of(grid);
    if (!match_links(&shape, members, 0, vertex))
        return GRID_STAYS;
    if (grid->serves_only_halos || is_harmless_gain(&shape, members, vertex))
        return GRID_GAINS;
    bool gains = match_links(&shape, members, KEEPING_WEIGHT, vertex) && is_harmless_gain(&shape, members, vertex);
    return gains ? GRID_GAINS : GRID_STAYS_IN_DOUBT;
}
