#include "mpi/renumber/attendance.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Encrypted file systems allow names of only 143 bytes. */
enum { NAME_BYTES = 140, RUN_BYTES = 34 };

static int compare(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

/* The number of ranks, from the first on, that lie evenly apart. A rank that is there twice starts a run again. */
static int run_length(const int *ranks, int count) {
    int length = 1;
    while (length < count && ranks[1] > ranks[0] && ranks[length] - ranks[length - 1] == ranks[1] - ranks[0])
        length++;
    return length;
}

int attendance_add(const struct world_name *world, int *ranks, int count) {
    qsort(ranks, count, sizeof *ranks, compare);
    int error = 0;
    for (int done = 0; done < count && !error;) {
        char name[NAME_BYTES];
        for (int used = 0; done < count && used + RUN_BYTES < NAME_BYTES;) {
            const int *run = ranks + done;
            int length = run_length(run, count - done);
            used += snprintf(name + used, RUN_BYTES, "%s%d-%d-%d", used ? "," : "", run[0], run[length - 1],
                             length > 1 ? run[1] - run[0] : 1);
            done += length;
        }
        error = folder_write(path_of("%s/%s", world_path(world, "present").text, name), O_EXCL, NULL, 0);
    }
    return error;
}

struct tally {
    bool *seen;
    long size, count;
    bool is_sound;
};

static void count_name(const char *name, void *data) {
    struct tally *tally = data;
    for (char *end = NULL; tally->is_sound && (!end || *end); name = end + 1) {
        long first = strtol(name, &end, 10);
        long last = *end == '-' ? strtol(end + 1, &end, 10) : -1;
        long step = *end == '-' ? strtol(end + 1, &end, 10) : 0;
        tally->is_sound = first > 0 && first <= last && last < tally->size && step > 0 && step < tally->size &&
                          (!*end || *end == ',');
        for (long rank = first; tally->is_sound && rank <= last; rank += step) {
            tally->is_sound = !tally->seen[rank];
            tally->seen[rank] = true;
            tally->count++;
        }
    }
}

bool attendance_is_complete(const struct world_name *world, bool *seen) {
    memset(seen, 0, world->size * sizeof *seen);
    struct tally tally = {.seen = seen, .size = world->size, .is_sound = true};
    int error = folder_list(world_path(world, "present"), count_name, &tally);
    return !error && tally.is_sound && tally.count == world->size - 1;
}
