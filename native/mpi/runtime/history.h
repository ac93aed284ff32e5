/* What the runtime keeps for each communicator, and how it gives levels back to a program that needs their room. */
#pragma once

#include "mpi/runtime/hierarchy.h"

struct history {
    mpi_handle comm;
    int64_t calls;     /* collectives that leaders could have made */
    int constructions; /* calls that made something from this communicator */
    bool is_surveyed, is_busy;
    struct hierarchy *hierarchy;
    struct contest *contests; /* choice.c allocates them */
    struct history *next;     /* with a hierarchy */
};

void histories_open(void);
void histories_close(void);

/* NULL unless histories are open and `comm` is valid. It lasts until `comm` is freed. */
struct history *history_of(mpi_handle comm);

/* Between these two the hierarchy stays, and may be read. */
void history_enter(struct history *history);
void history_leave(struct history *history);

/* Collective. Gives the communicator its hierarchy, if it can have one. */
void history_survey(struct history *history);
