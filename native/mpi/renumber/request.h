/* What the ranks tell the planner, and how rank 0 asks it. topomap/launch/renumbering/serving.py is the other side. */
#pragma once

#include "mpi/renumber/folder.h"
#include "mpi/renumber/relay.h"

enum answer {
    ANSWER_NONE,  /* the planner was not asked, or gave no answer that can be used */
    ANSWER_STAY,  /* it wants the launcher's order */
    ANSWER_ORDER, /* it gave a permutation */
};

/* Adds this rank's record. `objection` may be NULL. */
void request_add_rank(struct parcel *request, int rank, int speaker, const char *objection);

struct planner_limits {
    uint64_t silence_ns; /* after this long without a sign of life, it is taken for dead */
    uint64_t answer_ns;
};

/* `request` has the records of all ranks, and `order` room for their new ranks. Whatever the result, the folder then
 * says what it was, or why there is none. */
enum answer request_ask(const struct world_name *world, const struct parcel *request, struct planner_limits limits,
                        int32_t *order);

/* Notes that the order was not applied after all. */
void request_withdraw(const struct world_name *world);
