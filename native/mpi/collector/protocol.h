/* How ranks talk to the collector of their host. The first rank starts it as `topomap-collector FOLDER RUN`, with a
 * listening socket as its standard input. A request is one byte, and a reply is an int: 0, or the errno of writing. */
#pragma once

#include <limits.h>
#include <stdio.h>

#define COLLECTOR_PROGRAM "topomap-collector"

enum collector_request {
    REQUEST_JOIN = 'J',   /* with the descriptor of the rank's record; no reply */
    REQUEST_FINISH = 'F', /* the host's last rank gets its reply once the file is written */
    REQUEST_SAVE = 'S',   /* write the file now */
};

/* A folder gets a new name for its run each time that it is prepared, so that an earlier job's collector, which may
 * still be there, neither takes in the new job's ranks nor writes into its trace. */
struct run {
    char name[64];
};

/* The name is empty if the folder has none or cannot be read. */
static inline struct run current_run(const char *folder) {
    struct run run = {""};
    char path[PATH_MAX];
    FILE *file = snprintf(path, sizeof path, "%s/nodes/.run", folder) < PATH_MAX ? fopen(path, "re") : NULL;
    if (file) {
        run.name[fread(run.name, 1, sizeof run.name - 1, file)] = '\0';
        fclose(file);
    }
    return run;
}
