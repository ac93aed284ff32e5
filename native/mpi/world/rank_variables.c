/* A program that reads the launcher's rank takes it for its MPI rank. imports.c leads the calls of getenv in the
 * program's own objects here, so that only a real reading counts, and not one by MPI or a name that is never used.
 * A rank's position on its host stays what it was, so the variables for that are free to read. */
#include <dlfcn.h>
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

void *rank_variables_reader(const char *name) {
    if (name[0] == 'g' && strcmp(name, "getenv") == 0)
        return watched_getenv;
    return name[0] == 's' && strcmp(name, "secure_getenv") == 0 ? watched_secure_getenv : NULL;
}

static void search(const char *text, size_t size, const char *where) {
    for (int i = 0; i < VARIABLE_COUNT; i++)
        if (getenv(rank_variables[i]) && memmem(text, size, rank_variables[i], strlen(rank_variables[i])))
            object_that("%s mentions the launcher's rank, %s", where, rank_variables[i]);
}

static void search_script(const char *path) {
    struct stat file;
    /* Reading a pipe would take the script away from the program. */
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size > MAX_SCRIPT_BYTES)
        return;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    char *text = descriptor >= 0 ? malloc(file.st_size + 1) : NULL;
    ssize_t size = text ? read(descriptor, text, file.st_size) : 0;
    if (size > 0)
        search(text, size, basename(path));
    free(text);
    if (descriptor >= 0)
        close(descriptor);
}

/* Python and Perl copy the whole environment as they start, so their programs never call getenv. */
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
