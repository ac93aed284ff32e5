#include "mpi/runtime/hierarchy.h"

#include <stdlib.h>

#include "mpi/runtime/errors.h"

enum part { PART_RANK, PART_HOST, PART_LOCATION, PART_ALL };

/* A member, with the world rank of its leader in each kind of part. */
struct seat {
    const struct member *member;
    int leader[PART_ALL + 1];
};

static int compare(int a, int b) {
    return (a > b) - (a < b);
}

static int by_claim_to_lead(const struct member *a, const struct member *b) {
    int order = compare(b->is_near_nic, a->is_near_nic);
    return order ? order : compare(a->world_rank, b->world_rank);
}

static int by_host(const void *first, const void *second) {
    const struct seat *a = first;
    const struct seat *b = second;
    int order = compare(a->member->host, b->member->host);
    return order ? order : by_claim_to_lead(a->member, b->member);
}

static int by_location(const void *first, const void *second) {
    const struct seat *a = first;
    const struct seat *b = second;
    int order = compare(a->member->location, b->member->location);
    order = order ? order : compare(a->leader[PART_HOST], b->leader[PART_HOST]);
    return order ? order : by_claim_to_lead(a->member, b->member);
}

/* The members in the order of `hierarchy.order`. */
static struct seat *seat_members(const struct member *members, int count) {
    struct seat *seats = job_allocate(count, sizeof *seats);
    for (int i = 0; i < count; i++)
        seats[i] = (struct seat){.member = &members[i], .leader[PART_RANK] = members[i].world_rank};
    qsort(seats, count, sizeof *seats, by_host);
    for (int i = 0; i < count; i++) {
        bool follows = i > 0 && seats[i].member->host == seats[i - 1].member->host;
        seats[i].leader[PART_HOST] = follows ? seats[i - 1].leader[PART_HOST] : seats[i].member->world_rank;
    }
    qsort(seats, count, sizeof *seats, by_location);
    for (int i = 0; i < count; i++) {
        bool follows = i > 0 && seats[i].member->location == seats[i - 1].member->location;
        seats[i].leader[PART_LOCATION] = follows ? seats[i - 1].leader[PART_LOCATION] : seats[i].member->world_rank;
        seats[i].leader[PART_ALL] = seats[0].member->world_rank;
    }
    return seats;
}

static bool leads(const struct seat *seat, enum part part) {
    return seat->leader[part] == seat->member->world_rank;
}

static int count_parts(const struct seat *seats, int count, enum part part) {
    int parts = 0;
    for (int i = 0; i < count; i++)
        parts += leads(&seats[i], part);
    return parts;
}

/* Joins the leaders of the `part`s that lie in this rank's own next larger part. Returns false if the library
 * cannot make one more communicator. */
static bool add_level(struct hierarchy *hierarchy, mpi_handle comm, const struct seat *seats, enum part part) {
    const struct seat *own = &seats[hierarchy->place];
    int colour = own->leader[part + 1];
    int first = hierarchy->place;
    int end = hierarchy->place;
    while (first > 0 && seats[first - 1].leader[part + 1] == colour)
        first--;
    while (end < hierarchy->size && seats[end].leader[part + 1] == colour)
        end++;

    struct level level = {.size = count_parts(&seats[first], end - first, part)};
    bool joins = leads(own, part) && level.size > 1;
    bool is_split = errors_split(comm, joins ? colour : own->member->world_rank, hierarchy->place, &level.comm);
    if (is_split)
        hierarchy->comms[hierarchy->comm_count++] = level.comm;
    if (!is_split || !joins)
        return is_split;
    level.position = mpi_comm_rank(level.comm);
    level.spans = job_allocate(level.size, sizeof *level.spans);
    for (int i = first, position = -1; i < end; i++) {
        position += leads(&seats[i], part);
        level.spans[position]++;
        if (position != level.position)
            hierarchy->sources[seats[i].member->rank] = (struct source){hierarchy->level_count, position};
    }
    hierarchy->reaches_top = end - first == hierarchy->size;
    hierarchy->levels[hierarchy->level_count++] = level;
    return true;
}

static struct hierarchy *build(mpi_handle comm, const struct seat *seats, int size, bool has_locations) {
    enum { NO_LEVEL = -1 };
    struct hierarchy *hierarchy = job_allocate(1, sizeof *hierarchy);
    *hierarchy = (struct hierarchy){
        .size = size,
        .rank = mpi_comm_rank(comm),
        .has_locations = has_locations,
        .sources = job_allocate(size, sizeof *hierarchy->sources),
        .order = job_allocate(size, sizeof *hierarchy->order),
        .world_ranks = job_allocate(size, sizeof *hierarchy->world_ranks),
    };
    for (int i = 0; i < size; i++) {
        hierarchy->order[i] = seats[i].member->rank;
        hierarchy->world_ranks[seats[i].member->rank] = seats[i].member->world_rank;
        hierarchy->sources[i].level = NO_LEVEL;
        if (hierarchy->order[i] == hierarchy->rank)
            hierarchy->place = i;
    }
    bool is_whole = true;
    for (enum part part = PART_RANK; part < (has_locations ? PART_ALL : PART_LOCATION); part++)
        is_whole &= add_level(hierarchy, comm, seats, part);
    if (!job_all_agree(comm, is_whole)) {
        hierarchy_free(hierarchy);
        return NULL;
    }
    /* Whatever starts beyond this rank's outermost group comes through that group's leader. */
    for (int root = 0; root < size; root++)
        if (hierarchy->sources[root].level == NO_LEVEL)
            hierarchy->sources[root] = (struct source){hierarchy->level_count - 1, 0};
    return hierarchy;
}

struct hierarchy *hierarchy_create(mpi_handle comm, bool has_room) {
    struct member *members = members_of(comm);
    if (!members)
        return NULL;
    int size = mpi_comm_size(comm);
    struct seat *seats = seat_members(members, size);
    int hosts = count_parts(seats, size, PART_HOST);
    int locations = count_parts(seats, size, PART_LOCATION);
    bool saves_messages = (1 < hosts && hosts < size) || (1 < locations && locations < size);
    struct hierarchy *hierarchy =
        saves_messages && job_all_agree(comm, has_room) ? build(comm, seats, size, locations > 1) : NULL;
    free(seats);
    free(members);
    return hierarchy;
}

void hierarchy_free(struct hierarchy *hierarchy) {
    if (!hierarchy)
        return;
    for (int i = 0; i < hierarchy->comm_count; i++)
        pmpi.Comm_free(&hierarchy->comms[i]);
    for (int i = 0; i < hierarchy->level_count; i++)
        free(hierarchy->levels[i].spans);
    free(hierarchy->sources);
    free(hierarchy->order);
    free(hierarchy->world_ranks);
    free(hierarchy);
}
