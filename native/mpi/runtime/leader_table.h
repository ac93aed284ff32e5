/* Under `topomap auto` there is no plan. The planner leaves a table of hosts and locations in the roll call's folder,
 * if leaders would pay. topomap/launch/leader_table.py writes it, and reads the reports. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct leader_table {
    int32_t *host;     /* by the launcher's rank */
    int32_t *location; /* by host */
};

/* Collective over the launcher's world, for a job in which every rank followed the planner. Returns false, on all
 * ranks alike, if some rank is not `willing`, or if there is no whole table. */
bool leader_table_receive(struct leader_table *table, bool willing);
void leader_table_free(struct leader_table *table);

/* For rank 0, at MPI_Finalize. */
void leader_table_report(long long led_calls, long long calls);
