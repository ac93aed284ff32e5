#include "mpi/renumber/describe.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest/guest.h"
#include "guest/local_disk.h"
#include "guest/map.h"
#include "mpi/renumber/describe_hardware.h"
#include "mpi/renumber/describe_variables.h"
#include "mpi/renumber/description_text.h"

enum { VERSION = 1, MAX_CPUS = 8192, PATH_SIZE = 64 };

/* Stands for what cannot be read, and so cannot be shown to be the same in another process. */
static uint64_t unique_digest(void) {
    return digest_word(digest_word(0, monotonic_ns()), getpid());
}

/* 0 if there is no such link. */
static uint64_t link_digest(const char *path) {
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target);
    return length < 0 ? 0 : digest_bytes(0, target, length);
}

static uint64_t arguments_digest(void) {
    struct text arguments = text_of_file("/proc/self/cmdline");
    uint64_t digest = arguments.failed ? unique_digest() : digest_bytes(0, arguments.bytes, arguments.size);
    free(arguments.bytes);
    return digest;
}

/* A folder on a host's own disk is another folder on each host, and may hold the files of just that host's ranks. */
static uint64_t folder_digest(void) {
    uint64_t digest = link_digest("/proc/self/cwd");
    struct stat folder;
    if (!is_on_local_disk("."))
        return digest;
    char boot[VALUE_SIZE];
    if (stat(".", &folder) != 0 || !first_line(boot, "/proc/sys/kernel/random/boot_id")[0])
        return unique_digest();
    return digest_bytes(digest_word(digest_word(digest, folder.st_dev), folder.st_ino), boot, strlen(boot));
}

/* A launcher's pipes and terminals are all alike. A file counts, and so does a pipe that a wrapper has made. */
static uint64_t stream_digest(int stream, pid_t wrapper) {
    struct stat own, given;
    char path[PATH_SIZE];
    if (fstat(stream, &own) != 0)
        return 0;
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", stream);
    if (S_ISREG(own.st_mode))
        return link_digest(path);
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", wrapper, stream);
    bool piped = wrapper && S_ISFIFO(own.st_mode) && stat(path, &given) == 0 && given.st_ino != own.st_ino;
    return piped ? unique_digest() : 0;
}

static uint64_t streams_digest(pid_t wrapper) {
    uint64_t digest = 0;
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        digest = digest_word(digest, stream_digest(stream, wrapper));
    return digest;
}

static void describe_affinity(struct text *text) {
    cpu_set_t masks[MAX_CPUS / CPU_SETSIZE] = {0};
    sched_getaffinity(0, sizeof masks, masks);
    text_add(text, "cpus ");
    const char *separator = "";
    for (int first = 0; first < MAX_CPUS; first++) {
        if (!CPU_ISSET_S(first, sizeof masks, masks))
            continue;
        int last = first;
        while (CPU_ISSET_S(last + 1, sizeof masks, masks))
            last++;
        text_add(text, "%s%d", separator, first);
        if (last > first)
            text_add(text, "-%d", last);
        separator = ",";
        first = last;
    }
    text_add(text, "\n");
}

static int is_openmp_runtime(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    (void)data;
    static const char *const names[] = {"/libgomp", "/libomp", "/libiomp", "/libnvomp", "/libcraymp"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strstr(object->dlpi_name, names[i]))
            return 1;
    return 0;
}

/* Whether it may start a thread for each of its CPUs. */
static bool fills_its_cpus(void) {
    return !getenv("OMP_NUM_THREADS") && dl_iterate_phdr(is_openmp_runtime, NULL);
}

static void add_digest(struct text *text, const char *key, uint64_t digest) {
    text_add(text, "%s %" PRIx64 "\n", key, digest);
}

struct description description_of_process(int appnum) {
    int error = errno;
    struct text text = {0};
    struct ancestry ancestry = ancestry_read();
    text_add(&text, "process %d\n", VERSION);
    describe_affinity(&text);
    text_add(&text, "threaded %d\n", fills_its_cpus());
    text_add(&text, "gpus %d\n", visible_gpus(&ancestry));
    add_digest(&text, "program", digest_word(link_digest("/proc/self/exe"), appnum < 0 ? 0 : appnum));
    add_digest(&text, "arguments", arguments_digest());
    add_digest(&text, "folder", folder_digest());
    add_digest(&text, "streams", streams_digest(ancestry.wrapper));
    add_digest(&text, "variables", ancestry.own.failed ? unique_digest() : variables_digest(&ancestry));
    ancestry_release(&ancestry);
    errno = error;
    return text_finish(&text);
}

/* Empty lines part what is this host's own from its variables and its hardware, which other hosts mostly share. */
struct description description_of_host(void) {
    int error = errno;
    struct text text = {0};
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, HOST_NAME_MAX);
    text_add(&text, "host %d\n", VERSION);
    text_add_line(&text, "name", name);
    text_add_line(&text, "address", getenv("SLURM_TOPOLOGY_ADDR"));
    text_add_line(&text, "pattern", getenv("SLURM_TOPOLOGY_ADDR_PATTERN"));
    text_add(&text, "memory %" PRIu64 "\n\n", memory_limit_bytes(""));

    struct ancestry ancestry = ancestry_read();
    add_digest(&text, "variables", variables_digest(&ancestry));
    describe_variables(&text, &ancestry);
    ancestry_release(&ancestry);

    text_add(&text, "\n");
    describe_hardware(&text, "");
    errno = error;
    return text_finish(&text);
}
