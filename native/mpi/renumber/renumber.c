#include "mpi/renumber/renumber.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "guest/map.h"
#include "guest/node_socket.h"
#include "mpi/abi/queries.h"
#include "mpi/interposer/part.h"
#include "mpi/interposer/world.h"
#include "mpi/renumber/descendants.h"
#include "mpi/renumber/identity.h"
#include "mpi/renumber/request.h"
#include "mpi/renumber/roll_call.h"
#include "mpi/renumber/waiting.h"

/* What each rank adds to the deadlines. At 100,000 ranks that is 10 s for the roll, and 20 s for the planner. */
enum { PATIENCE_US_PER_RANK = 100, ANSWER_US_PER_RANK = 200 };

/* topomap/launch/renumbering/folder.py sets these. Without a patience, the part only reports objections. */
static struct {
    char *folder;
    uint64_t patience_ns;
    struct planner_limits planner;
} settings;

/* The launcher's. The size is 0 in a world that stays out. */
static int rank;
static struct world_name world;

static bool found_all_ranks, followed_planner;

bool renumber_calls_roll(void) {
    return settings.patience_ns != 0;
}

bool renumber_found_all_ranks(void) {
    return found_all_ranks;
}

bool renumber_followed_planner(void) {
    return followed_planner;
}

bool renumber_read(const char *entry, size_t offset, void *bytes, size_t size) {
    bool is_read = folder_open(settings.folder) == 0 &&
                   folder_read(world_path(&world, entry), offset, bytes, size) == (ptrdiff_t)size;
    folder_close();
    return is_read;
}

void renumber_write(const char *entry, const char *text) {
    if (folder_open(settings.folder) == 0)
        folder_write(world_path(&world, entry), O_EXCL, text, strlen(text));
    folder_close();
}

/* Three times in milliseconds, with a colon between them. */
static void read_deadlines(const char *text) {
    char *end = NULL;
    uint64_t patience_ms = strtoull(text, &end, 10);
    uint64_t silence_ms = *end == ':' ? strtoull(end + 1, &end, 10) : 0;
    uint64_t answer_ms = *end == ':' ? strtoull(end + 1, &end, 10) : 0;
    if (answer_ms && !*end) {
        settings.patience_ns = patience_ms * MS;
        settings.planner = (struct planner_limits){silence_ms * MS, answer_ms * MS};
    }
}

static bool prepare(void) {
    const char *folder = getenv("TOPOMAP_ROLL_FOLDER");
    const char *deadlines = getenv("TOPOMAP_ROLL_CALL");
    if (!folder || !folder[0] || mpi_abi.family == MPI_FAMILY_UNKNOWN)
        return false;
    int program_errno = errno;
    settings.folder = strdup(folder);
    read_deadlines(deadlines ? deadlines : "");
    identity_prepare();
    errno = program_errno;
    return settings.folder != NULL;
}

/* The name of the file says enough if the disk has no room for its text. */
static void report_objection(const char *objection, const char *moment) {
    /* The socket stays open, so that the host's other ranks find its name taken. */
    struct path topic = path_of("objection %d %" PRIx64 " %s", world.size, world.identity, settings.folder);
    if (node_socket_claim(topic.text) < 0 && errno == EADDRINUSE)
        return;
    uint64_t digest = digest_bytes(0, objection, strlen(objection));
    char text[1024];
    (void)snprintf(text, sizeof text, "%d %s", rank, objection);
    folder_write(path_of("objections/%d-%s-%016" PRIx64, world.size, moment, digest), O_EXCL, text, strlen(text));
}

static void report_late_objection(const char *objection) {
    if (folder_open(settings.folder) == 0) {
        report_objection(objection, "finalize");
        folder_close();
    }
}

static void report_for_ancestor(const char *objection) {
    const char *folder = getenv(WORLD_WATCH_VARIABLE);
    if (settings.folder || !folder || !descends_from_rank() || folder_open(folder) != 0)
        return;
    uint64_t digest = digest_bytes(0, objection, strlen(objection));
    struct path text = path_of("0 in a command that a rank runs, %s", objection);
    folder_write(path_of("objections/0-finalize-%016" PRIx64, digest), O_EXCL, text.text, strlen(text.text));
    folder_close();
}

/* It lasts until the process turns out to be a rank itself. */
__attribute__((constructor)) static void listen_as_command(void) {
    int program_errno = errno;
    world_on_objection(report_for_ancestor);
    errno = program_errno;
}

static void agree_on_order(int speaker, const char *objection) {
    relay_greet();
    int32_t *order = malloc(relay_subtree_size() * sizeof *order);
    struct parcel request = {.failed = !order};
    request_add_rank(&request, rank, speaker, objection);
    relay_gather(&request);
    struct planner_limits limits = settings.planner;
    limits.answer_ns += world.size * US * ANSWER_US_PER_RANK;
    int answer = relay_broadcast(rank == 0 ? (int)request_ask(&world, &request, limits, order) : ANSWER_NONE);
    free(request.bytes);

    followed_planner = answer == ANSWER_STAY;
    if (answer == ANSWER_ORDER && order) {
        relay_scatter(order);
        followed_planner = world_renumber(order[0]);
        if (!followed_planner && rank == 0) {
            request_withdraw(&world);
            world_explain(&world, "the MPI library could not make the renumbered world");
        }
    }
    free(order);
}

static void take_part(const char *objection) {
    if (!world.identity) {
        if (rank == 0 && roll_call_make_directory(&world) == 0)
            world_explain(&world, "the launcher gives the ranks no way to tell their job from another");
        return;
    }
    struct roll roll = roll_call(world, rank, settings.patience_ns + world.size * US * PATIENCE_US_PER_RANK);
    world.call = roll.call;
    relay_prepare(rank, world.size, world.call);
    found_all_ranks =
        roll.verdict == VERDICT_GO || (roll.verdict == VERDICT_UNKNOWN && relay_is_greeted(roll.listen_ns));
    if (found_all_ranks)
        agree_on_order(roll.speaker, objection);
}

static void start(void) {
    int program_errno = errno;
    int size = mpi_comm_size(mpi_abi.comm_world);
    if (size > 1 && !mpi_is_spawned()) {
        rank = mpi_comm_rank(mpi_abi.comm_world);
        world = (struct world_name){.size = size, .identity = identity_of_world(rank, size)};
        descendants_mark_rank();
        const char *objection = world_objection();
        if ((objection || renumber_calls_roll()) && folder_open(settings.folder) == 0) {
            if (objection)
                report_objection(objection, "init");
            if (renumber_calls_roll())
                take_part(objection);
            folder_close();
        }
        if (!objection)
            world_on_objection(report_late_objection);
    }
    errno = program_errno;
}

/* Some objections are found only by asking. They go to report_late_objection. */
static void stop(void) {
    if (world.size)
        world_objection();
}

const struct part renumber_part = {prepare, start, stop};
