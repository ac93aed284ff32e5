/* A program that reads the launcher's rank takes it for its MPI rank. imports.c leads the calls of getenv in the
 * program's own objects here, so that only a real reading counts, and not one by MPI or a name that is never used.
 * A rank's position on its host stays what it was, so the variables for that are free to read.
 *
 * Python and Perl copy the whole environment as they start, so their programs never call getenv. There the text of the
 * program is searched for the names. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mpi/world/internal.h"

enum { MAX_SCRIPT_BYTES = 1 << 22 };

static const char rank_variables[][24] = {
    "ALPS_APP_PE",         "FLUX_TASK_RANK", "JSM_NAMESPACE_RANK",   "MP_CHILD", "MPIRUN_RANK",
    "MV2_COMM_WORLD_RANK", "PALS_RANKID",    "OMPI_COMM_WORLD_RANK", "PMI_ID",   "PMI_RANK",
    "PMIX_RANK",           "SLURM_PROCID",
};

enum { VARIABLE_COUNT = sizeof rank_variables / sizeof *rank_variables };

/* After the renumbering, the program is told the rank that it expects. */
static char *noted(const char *name, char *value) {
    static _Thread_local char program_rank[sizeof "2147483647"];
    for (int i = 0; value && i < VARIABLE_COUNT; i++) {
        if (strcmp(name, rank_variables[i]) != 0)
            continue;
        object_that("the program reads its rank from %s", name);
        if (world_substitute && strtol(value, NULL, 10) == world_launcher_rank) {
            (void)snprintf(program_rank, sizeof program_rank, "%d", world_program_rank);
            return program_rank;
        }
    }
    return value;
}

static char *watched_getenv(const char *name) {
    return noted(name, getenv(name));
}

static char *watched_secure_getenv(const char *name) {
    return noted(name, secure_getenv(name));
}

static void search(const char *text, size_t size, const char *where) {
    for (int i = 0; i < VARIABLE_COUNT; i++)
        if (getenv(rank_variables[i]) && memmem(text, size, rank_variables[i], strlen(rank_variables[i])))
            object_that("%s mentions the launcher's rank, %s", where, rank_variables[i]);
}

static void search_file(int descriptor, const char *path) {
    struct stat file;
    if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size > MAX_SCRIPT_BYTES)
        return;
    char *text = malloc(file.st_size + 1);
    ssize_t size = text ? pread(descriptor, text, file.st_size, 0) : 0;
    if (size > 0)
        search(text, size, basename(path));
    free(text);
}

static void search_script(const char *path) {
    struct stat file;
    /* Merely opening a pipe is felt at its other end. */
    int descriptor = stat(path, &file) == 0 && S_ISREG(file.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return;
    search_file(descriptor, path);
    close(descriptor);
}

/* Python opens each module that it imports with this. */
static int watched_open(const char *path, int flags, mode_t mode) {
    int descriptor = open(path, flags, mode);
    int program_errno = errno;
    const char *suffix = descriptor >= 0 ? strrchr(path, '.') : NULL;
    if (suffix && (strcmp(suffix, ".py") == 0 || strcmp(suffix, ".pyc") == 0))
        search_file(descriptor, path);
    errno = program_errno;
    return descriptor;
}

void *rank_variables_reader(const struct object *caller, const char *name) {
    if (name[0] == 'o' && (strcmp(name, "open") == 0 || strcmp(name, "open64") == 0))
        return object_symbol(caller, "Py_Initialize") ? watched_open : NULL;
    if (name[0] == 'g' && strcmp(name, "getenv") == 0)
        return watched_getenv;
    return name[0] == 's' && strcmp(name, "secure_getenv") == 0 ? watched_secure_getenv : NULL;
}

void rank_variables_search_scripts(void) {
    bool is_interpreter = dlsym(RTLD_DEFAULT, "Py_Initialize") || dlsym(RTLD_DEFAULT, "perl_run");
    dlerror(); /* A failed look-up must not show up as the program's own error. */
    FILE *arguments = is_interpreter ? fopen("/proc/self/cmdline", "re") : NULL;
    if (!arguments)
        return;
    char *argument = NULL;
    size_t capacity = 0;
    for (int place = 0; getdelim(&argument, &capacity, '\0', arguments) > 0; place++) {
        search(argument, strlen(argument), "the command line");
        if (place > 0)
            search_script(argument);
    }
    free(argument);
    (void)fclose(arguments);
}
