/* The mark is a mapping with a name. Unlike a variable, it reaches a command that is given an environment of its own,
 * and unlike a descriptor, it is not closed by a program that tidies up. */
#include "mpi/renumber/descendants.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mpi/renumber/describe_variables.h"

#define MARK "topomap-rank"

enum { MAX_GENERATIONS = 16, PATH_SIZE = 64 };

void descendants_mark_rank(void) {
    int mark = memfd_create(MARK, MFD_CLOEXEC);
    if (mark < 0)
        return;
    // NOLINTNEXTLINE(bugprone-unused-return-value): it stays for good, and the job can do without it.
    (void)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, mark, 0);
    close(mark);
}

static bool is_marked(pid_t process) {
    char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "/proc/%d/maps", process);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return false;
    bool is_found = false;
    char *line = NULL;
    for (size_t capacity = 0; !is_found && getline(&line, &capacity, maps) > 0;)
        is_found = strstr(line, "/memfd:" MARK " ");
    free(line);
    (void)fclose(maps);
    return is_found;
}

bool descends_from_rank(void) {
    pid_t process = getppid();
    for (int generation = 0; generation < MAX_GENERATIONS && process > 0; generation++, process = parent_of(process))
        if (is_marked(process))
            return true;
    return false;
}
