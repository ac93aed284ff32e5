/* Opening a rank's view, and what it says about CPUs, memory, leaders and levels. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libtopomap/handle.h"

#define FILE_IN_FOLDER "ranks.bin"
#define SITE_LEVEL "site"

static struct plan_file *open_file(const char *path) {
    const char *problem;
    struct plan_file *file = plan_file_open(path, &problem);
    if (!file && faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) == 0)
        errno = EBADMSG;
    return file;
}

static struct plan_file *open_file_or_folder(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode))
        return open_file(path);
    char inside[PATH_MAX + sizeof "/" FILE_IN_FOLDER];
    (void)snprintf(inside, sizeof inside, "%s/" FILE_IN_FOLDER, path);
    return open_file(inside);
}

static int load(struct topomap *map, const char *plan) {
    map->file = open_file_or_folder(plan);
    if (!map->file)
        return errno;
    if ((uint32_t)map->rank >= plan_file_ranks(map->file))
        return ERANGE;
    if (!plan_file_rank(map->file, map->rank, &map->entry))
        return EBADMSG;
    for (uint32_t level = 0; level < plan_file_levels(map->file); level++)
        if (!plan_file_level_name(map->file, level) || map->entry.colours[level] > INT_MAX)
            return EBADMSG;
    return 0;
}

struct topomap *topomap_open_rank(const char *plan, int rank) {
    const char *path = plan ? plan : getenv(PLAN_FILE_VARIABLE);
    if (!path) {
        errno = ENOENT;
        return NULL;
    }
    struct topomap *map = calloc(1, sizeof *map);
    if (!map)
        return NULL;
    map->rank = rank;
    int error = load(map, path);
    if (!error)
        return map;
    topomap_close(map);
    errno = error;
    return NULL;
}

struct topomap *topomap_open(void) {
    const char *text = getenv(PLAN_RANK_VARIABLE);
    if (!text) {
        errno = ENOENT;
        return NULL;
    }
    char *end;
    long rank = strtol(text, &end, 10);
    return topomap_open_rank(NULL, end > text && !*end && rank >= 0 && rank <= INT_MAX ? (int)rank : -1);
}

void topomap_close(struct topomap *map) {
    if (map)
        plan_file_close(map->file);
    free(map);
}

int topomap_rank(const struct topomap *map) {
    return map->rank;
}

int topomap_size(const struct topomap *map) {
    return (int)plan_file_ranks(map->file);
}

static int copy_indexes(struct plan_indexes indexes, int *out, int capacity) {
    for (int i = 0; i < capacity && i < (int)indexes.count; i++)
        out[i] = (int)indexes.values[i];
    return (int)indexes.count;
}

int topomap_cpus(const struct topomap *map, int *cpus, int capacity) {
    return copy_indexes(map->entry.cpus, cpus, capacity);
}

int topomap_progress_cpus(const struct topomap *map, int *cpus, int capacity) {
    return copy_indexes(map->entry.progress_cpus, cpus, capacity);
}

int topomap_memory_nodes(const struct topomap *map, int *nodes, int capacity) {
    return copy_indexes(map->entry.mems, nodes, capacity);
}

int topomap_node_leader(const struct topomap *map) {
    return (int)map->entry.node_leader;
}

int topomap_site_leader(const struct topomap *map) {
    return (int)map->entry.site_leader;
}

const char *topomap_level_name(const struct topomap *map, int level) {
    if (level == 0)
        return SITE_LEVEL;
    const char *name = level > 0 ? plan_file_level_name(map->file, level - 1) : NULL;
    if (!name)
        errno = ERANGE;
    return name;
}

int topomap_color(const struct topomap *map, const char *level) {
    if (strcmp(level, SITE_LEVEL) == 0)
        return topomap_site_leader(map);
    for (uint32_t index = 0; index < plan_file_levels(map->file); index++)
        if (strcmp(level, plan_file_level_name(map->file, index)) == 0)
            return (int)map->entry.colours[index];
    errno = ENOENT;
    return -1;
}
