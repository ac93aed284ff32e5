#include "mpi/runtime/leader_table.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mpi/renumber/renumber.h"
#include "mpi/runtime/job.h"

/* The file has this tag, and then both columns with an entry for each rank. */
static const char TAG[8] = {'l', 'e', 'a', 'd', ' ', ' ', '1', '\n'};

static bool read_columns(int32_t *columns, int ranks) {
    size_t bytes = 2 * (size_t)ranks * sizeof *columns;
    char tag[sizeof TAG];
    bool is_whole = renumber_read("leaders", 0, tag, sizeof tag) && memcmp(tag, TAG, sizeof tag) == 0 &&
                    renumber_read("leaders", sizeof tag, columns, bytes);
    for (int i = 0; is_whole && i < 2 * ranks; i++)
        is_whole = 0 <= columns[i] && columns[i] < ranks;
    return is_whole;
}

/* Only rank 0 reads, so that all ranks have the same table and a large job opens one file. The first report comes
 * before any leader acts, so that it is known of a job that fails, too. */
bool leader_table_receive(struct leader_table *table, bool willing) {
    int program_errno = errno;
    int ranks = mpi_comm_size(mpi_abi.comm_world);
    int32_t *columns = willing && ranks <= INT_MAX / 8 ? malloc(2 * (size_t)ranks * sizeof *columns) : NULL;
    bool is_first = mpi_comm_rank(mpi_abi.comm_world) == 0;
    bool is_agreed = job_all_agree(mpi_abi.comm_world, columns && (!is_first || read_columns(columns, ranks)));
    if (is_agreed && columns) {
        if (is_first)
            renumber_write("leaders-started", "");
        pmpi.Bcast(columns, 2 * ranks * (int)sizeof *columns, mpi_abi.type_byte, 0, mpi_abi.comm_world);
        *table = (struct leader_table){columns, columns + ranks};
    } else {
        free(columns);
    }
    errno = program_errno;
    return is_agreed;
}

void leader_table_free(struct leader_table *table) {
    free(table->host);
    *table = (struct leader_table){0};
}

void leader_table_report(long long led_calls, long long calls) {
    int program_errno = errno;
    char text[64];
    (void)snprintf(text, sizeof text, "%lld %lld\n", led_calls, calls);
    renumber_write("leaders-calls", text);
    errno = program_errno;
}
