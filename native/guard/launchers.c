/* Whether the program that is starting is a launcher, or a container's runtime. */
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guard/guard.h"
#include "launchers/launchers.h"

#define PATTERNS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The process's arguments, each ended by a zero. A launcher's own options come early, so the start is enough. */
struct arguments {
    char text[4096];
    ssize_t length;
};

static bool matches(const char *argument, const char *const *patterns) {
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, argument, 0) == 0)
            return true;
    return false;
}

static void read_arguments(struct arguments *arguments) {
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    arguments->length = file < 0 ? 0 : read(file, arguments->text, sizeof arguments->text - 1);
    arguments->text[arguments->length < 0 ? 0 : arguments->length] = '\0';
    if (file >= 0)
        close(file);
}

/* The first argument that matches, or NULL. */
static const char *find(const struct arguments *arguments, const char *const *patterns) {
    for (const char *argument = arguments->text; argument < arguments->text + arguments->length;
         argument += strlen(argument) + 1)
        if (matches(argument, patterns))
            return argument;
    return NULL;
}

static const char *after(const struct arguments *arguments, const char *argument) {
    const char *next = argument + strlen(argument) + 1;
    return next < arguments->text + arguments->length ? next : "";
}

/* As in `mpirun --version`, which scripts write to their logs. */
static bool only_asks(const struct arguments *arguments, const char *program) {
    const char *previous = "", *last = arguments->text;
    for (const char *argument = last; argument < arguments->text + arguments->length;
         argument += strlen(argument) + 1) {
        previous = last;
        last = argument;
    }
    bool follows_launcher = previous[0] == '-' || strcmp(basename(previous), program) == 0;
    return follows_launcher && !find(arguments, PATTERNS("-n*", "--n*")) &&
           matches(last,
                   PATTERNS("--version", "-version", "-V", "--help", "-help", "-h", "-info", "--info", "--mpi=list"));
}

/* One torchrun on each host is how a job of several hosts starts. */
static bool joins_other_nodes(const struct arguments *arguments) {
    const char *option = find(arguments, PATTERNS("--nnodes", "--nnodes=*")), *nodes = getenv("PET_NNODES");
    if (option)
        nodes = strchr(option, '=') ? strchr(option, '=') + 1 : after(arguments, option);
    return nodes && !matches(nodes, PATTERNS("1", "1:1"));
}

static bool starts_job(const char *program) {
    const struct launcher *launcher = launcher_of_program(program);
    if (!launcher && !matches(program, PATTERNS("torchrun", "python*")))
        return false;
    struct arguments arguments;
    read_arguments(&arguments);
    if (launcher && launcher->subcommand)
        return strcmp(after(&arguments, arguments.text), launcher->subcommand) == 0;
    if (launcher)
        return !only_asks(&arguments, program);
    bool is_torch = strcmp(program, "torchrun") == 0 ||
                    find(&arguments, PATTERNS("torch.distributed.run", "torch.distributed.launch", "*/torchrun"));
    return is_torch && !only_asks(&arguments, "torchrun") && !joins_other_nodes(&arguments);
}

void refuse_launcher(const char *program) {
    if (starts_job(program))
        refuse("give topomap only the program, and the launcher's options with --launcher-arg",
               "it starts a launcher (%s), so each of the %u ranks would run a whole job of its own",
               strncmp(program, "python", strlen("python")) == 0 ? "torchrun" : program, orders.ranks);
}

bool starts_container(const char *program) {
    return matches(program, PATTERNS("apptainer", "singularity", "shifter", "podman", "podman-hpc", "docker", "ch-run",
                                     "enroot", "sarus", "bwrap", "chroot"));
}
