/* A file on a host's own disk ties a rank to that host, as shared memory with a name does. It may be a checkpoint that
 * the next run looks for, or the way to a neighbour that is taken to be on the same host. imports.c leads the calls
 * that open such things here.
 *
 * Each stand-in calls the function of its own name, since another tool may make one of them out of another. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest/local_disk.h"
#include "mpi/abi/queries.h"
#include "mpi/interposer/interposer.h"
#include "mpi/world/internal.h"

/* What _FORTIFY_SOURCE makes of a call without a mode. */
int __open_2(const char *path, int flags);   // NOLINT(bugprone-reserved-identifier)
int __open64_2(const char *path, int flags); // NOLINT(bugprone-reserved-identifier)

static atomic_bool is_armed;

/* All hosts see the roll call's folder, even if it is on the disk of one of them. */
static dev_t common_device;

/* Asking for the kind of a parallel file system may go to all of its servers. */
static _Atomic dev_t remote_device;

static bool is_number(const char *variable, int number) {
    const char *text = getenv(variable);
    return text && strtol(text, NULL, 10) == number;
}

static bool is_on_one_host(int ranks) {
    return is_number("OMPI_COMM_WORLD_LOCAL_SIZE", ranks) || is_number("MPI_LOCALNRANKS", ranks) ||
           (is_number("SLURM_STEP_NUM_NODES", 1) && is_number("SLURM_STEP_NUM_TASKS", ranks));
}

void host_files_watch(void) {
    const char *folder = getenv(WORLD_WATCH_VARIABLE);
    struct stat common;
    /* The planner never moves rank 0. */
    if (mpi_comm_rank(mpi_abi.comm_world) == 0 || is_on_one_host(mpi_comm_size(mpi_abi.comm_world)) || !folder ||
        stat(folder, &common) != 0)
        return;
    common_device = remote_device = common.st_dev;
    is_armed = true;
}

static bool is_watched(void) {
    return is_armed && !inside_mpi;
}

static bool is_on_own_disk(const char *path, const struct stat *file) {
    if (!S_ISREG(file->st_mode) || file->st_dev == common_device || file->st_dev == remote_device)
        return false;
    if (is_on_local_disk(path))
        return true;
    remote_device = file->st_dev;
    return false;
}

/* Installed software is the same on every host. It is told by its owner, but root owns all of it. */
static bool may_be_data(const char *path, const struct stat *file, bool is_written) {
    if (strstr(path, "/lib/") || strstr(path, "/lib64/") || strstr(path, "/__pycache__/"))
        return false;
    bool is_scratch = strstr(path, "/tmp/") || strstr(path, "/dev/shm/");
    return is_written || (file->st_uid == geteuid() && (file->st_uid != 0 || is_scratch));
}

static void note_path(const char *path, const struct stat *file, bool is_written) {
    if (is_on_own_disk(path, file) && may_be_data(path, file, is_written)) {
        is_armed = false;
        object_that("the program %s a file that only its own host has, %s", is_written ? "writes" : "reads", path);
    }
}

/* A file that must be new is a temporary one, or else is noticed when another process opens it. */
static int noted(int descriptor, const char *path, int flags) {
    int program_errno = errno;
    struct stat file;
    if (descriptor >= 0 && is_watched() && !(flags & O_EXCL) && fstat(descriptor, &file) == 0)
        note_path(path, &file, (flags & O_ACCMODE) != O_RDONLY);
    errno = program_errno;
    return descriptor;
}

static FILE *noted_stream(FILE *stream, const char *path, const char *mode) {
    if (stream && path)
        noted(fileno(stream), path, (strpbrk(mode, "wa+") ? O_RDWR : O_RDONLY) | (strchr(mode, 'x') ? O_EXCL : 0));
    return stream;
}

void world_notes_file(const char *name) {
    int program_errno = errno;
    struct stat file;
    /* ROMIO takes the kind of file system before a colon. */
    const char *path = strchr(name, ':') ? strchr(name, ':') + 1 : name;
    if (is_armed && stat(path, &file) == 0)
        note_path(path, &file, true);
    errno = program_errno;
}

void host_files_note(int descriptor, const char *path, int flags) {
    noted(descriptor, path, flags);
}

#define WATCH_OPEN(function)                                                                                           \
    static int watched_##function(const char *path, int flags, mode_t mode) {                                          \
        return noted(function(path, flags, mode), path, flags);                                                        \
    }                                                                                                                  \
    static int watched_##function##_2(const char *path, int flags) {                                                   \
        return noted(__##function##_2(path, flags), path, flags);                                                      \
    }
#define WATCH_OTHERS(size)                                                                                             \
    static int watched_openat##size(int folder, const char *path, int flags, mode_t mode) {                            \
        return noted(openat##size(folder, path, flags, mode), path, flags);                                            \
    }                                                                                                                  \
    static int watched_creat##size(const char *path, mode_t mode) {                                                    \
        return noted(creat##size(path, mode), path, O_WRONLY);                                                         \
    }                                                                                                                  \
    static FILE *watched_fopen##size(const char *path, const char *mode) {                                             \
        return noted_stream(fopen##size(path, mode), path, mode);                                                      \
    }

WATCH_OPEN(open)
WATCH_OPEN(open64)
WATCH_OTHERS()
WATCH_OTHERS(64)

static void note_shared_memory(void) {
    if (is_watched())
        object_that("the program shares memory with other processes of its host");
}

static int watched_shm_open(const char *name, int flags, mode_t mode) {
    if (!(flags & O_EXCL))
        note_shared_memory();
    return shm_open(name, flags, mode);
}

static void *watched_shmat(int segment, const void *address, int flags) {
    note_shared_memory();
    return shmat(segment, address, flags);
}

void *host_files_opener(const char *name) {
    static const struct {
        char name[12];
        void *function;
    } openers[] = {
        {"open", watched_open},         {"open64", watched_open64},     {"openat", watched_openat},
        {"openat64", watched_openat64}, {"__open_2", watched_open_2},   {"__open64_2", watched_open64_2},
        {"creat", watched_creat},       {"creat64", watched_creat64},   {"fopen", watched_fopen},
        {"fopen64", watched_fopen64},   {"shm_open", watched_shm_open}, {"shmat", watched_shmat},
    };
    for (size_t i = 0; i < sizeof openers / sizeof *openers; i++)
        if (name[0] == openers[i].name[0] && strcmp(name, openers[i].name) == 0)
            return openers[i].function;
    return NULL;
}
