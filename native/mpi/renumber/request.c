#include "mpi/renumber/request.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "mpi/abi/abi.h"
#include "mpi/renumber/describe.h"
#include "mpi/renumber/waiting.h"

/* The four texts follow it in this order. Only a speaker has the last two. */
struct record {
    uint32_t speaker;
    uint32_t objection_bytes, process_bytes, host_name_bytes, host_bytes;
};

/* The planner adds a byte to the file `progress` now and then, and one of these at the end. */
enum { PROGRESS_ANSWERED = 'A', PROGRESS_FAILED = 'F' };

/* An answer is a tag, and then a new rank for each rank or the reason to stay. */
enum { TAG_BYTES = 8 };
static const char ORDER_TAG[TAG_BYTES + 1] = "order 1\n", STAY_TAG[TAG_BYTES + 1] = "stay  1\n";

static int world_attribute(int key) {
    const int *value = NULL;
    int is_set = 0;
    return pmpi.Comm_get_attr(mpi_abi.comm_world, key, (void *)&value, &is_set) == 0 && is_set ? *value : -1;
}

/* MPI_APPNUM, or a number that differs between ranks where that does. */
static int application_number(void) {
    enum { OPEN_MPI_KEY = 4, MPICH_KEY = 0x6440000d, STANDARD_KEY = 505, DRAFT_KEY = 506 };
    if (mpi_abi.family != MPI_FAMILY_STANDARD)
        return world_attribute(mpi_abi.family == MPI_FAMILY_OPEN_MPI ? OPEN_MPI_KEY : MPICH_KEY);
    /* Intel MPI has the key of a draft of this ABI. In each, the other key's value is the same for all ranks. */
    return (world_attribute(STANDARD_KEY) ^ world_attribute(DRAFT_KEY)) & INT_MAX;
}

void request_add_rank(struct parcel *request, int rank, int speaker, const char *objection) {
    struct description process = description_of_process(application_number());
    struct description host = {0};
    struct utsname system = {0};
    if (rank == speaker) {
        host = description_of_host();
        uname(&system);
    }
    struct record record = {speaker, objection ? strlen(objection) : 0, process.size, strlen(system.nodename),
                            host.size};
    request->failed |= !process.bytes || (rank == speaker && !host.bytes);
    parcel_add(request, &record, sizeof record);
    parcel_add(request, objection, record.objection_bytes);
    parcel_add(request, process.bytes, process.size);
    parcel_add(request, system.nodename, record.host_name_bytes);
    parcel_add(request, host.bytes, host.size);
    free(process.bytes);
    free(host.bytes);
}

static bool explain_objection(const struct world_name *world, const struct parcel *request) {
    const char *at = request->bytes;
    for (int rank = 0; rank < world->size; rank++) {
        struct record record;
        memcpy(&record, at, sizeof record);
        at += sizeof record;
        if (record.objection_bytes) {
            world_explain(world, "on rank %d, %.*s", rank, (int)record.objection_bytes, at);
            return true;
        }
        at += (size_t)record.process_bytes + record.host_name_bytes + record.host_bytes;
    }
    return false;
}

static int submit(const struct world_name *world, const struct parcel *request) {
    struct path notice = path_of("requests/%s", strchr(world_path(world, "").text, '/') + 1);
    int error = folder_write(world_path(world, "request"), O_EXCL, request->bytes, request->size);
    error = error ? error : folder_write(world_path(world, "progress"), O_EXCL, NULL, 0);
    error = error ? error : folder_write(notice, O_EXCL, NULL, 0);
    if (error)
        folder_remove(world_path(world, "request"));
    return error;
}

/* Returns NULL once the answer is written, or else why there is none. */
static const char *await_answer(const struct world_name *world, struct planner_limits limits) {
    struct pace pace = {monotonic_ns(), MS, 20 * MS, .divisor = 8};
    uint64_t heard_ns = pace.began_ns;
    for (size_t heard = 0;; nap(&pace)) {
        uint64_t now_ns = monotonic_ns();
        folder_refresh(path_of("."));
        bool is_gone = folder_has(path_of("no-planner"));
        char news[256];
        ptrdiff_t count = folder_read(world_path(world, "progress"), heard, news, sizeof news);
        if (count > 0) {
            heard += count;
            heard_ns = now_ns;
            if (memchr(news, PROGRESS_ANSWERED, count))
                return NULL;
            if (memchr(news, PROGRESS_FAILED, count))
                return "the planner could not write its answer";
        }
        if (is_gone)
            return "the planner had ended or stalled";
        bool is_silent = now_ns - heard_ns >= limits.silence_ns;
        if (is_silent || now_ns - pace.began_ns >= limits.answer_ns) {
            /* The line's later worlds need not wait for it again. A planner that was only slow takes this back. */
            folder_write(path_of("no-planner"), O_EXCL, NULL, 0);
            return is_silent ? "the planner gave no sign of life" : "the planner took too long";
        }
        if (!heard)
            folder_touch(path_of("requests"));
    }
}

static bool is_permutation(const int32_t *order, int size) {
    bool *is_taken = calloc(size, sizeof *is_taken);
    int rank = 0;
    for (; is_taken && rank < size && order[rank] >= 0 && order[rank] < size && !is_taken[order[rank]]; rank++)
        is_taken[order[rank]] = true;
    free(is_taken);
    return rank == size;
}

static enum answer read_answer(const struct world_name *world, int32_t *order) {
    struct path path = world_path(world, "answer");
    char tag[TAG_BYTES] = "";
    folder_read(path, 0, tag, sizeof tag);
    if (memcmp(tag, STAY_TAG, sizeof tag) == 0)
        return ANSWER_STAY;
    size_t bytes = world->size * sizeof *order;
    char surplus = 0;
    bool is_whole = memcmp(tag, ORDER_TAG, sizeof tag) == 0 &&
                    folder_read(path, sizeof tag, order, bytes) == (ptrdiff_t)bytes &&
                    folder_read(path, sizeof tag + bytes, &surplus, 1) == 0;
    return is_whole && is_permutation(order, world->size) ? ANSWER_ORDER : ANSWER_NONE;
}

enum answer request_ask(const struct world_name *world, const struct parcel *request, struct planner_limits limits,
                        int32_t *order) {
    if (request->failed) {
        world_explain(world, "a rank had no memory to spare");
        return ANSWER_NONE;
    }
    if (explain_objection(world, request))
        return ANSWER_NONE;
    int error = submit(world, request);
    if (error) {
        world_explain(world, "rank 0 could not write to the planner (%s)", strerror(error));
        return ANSWER_NONE;
    }
    const char *problem = await_answer(world, limits);
    enum answer answer = problem ? ANSWER_NONE : read_answer(world, order);
    if (answer == ANSWER_NONE) {
        world_explain(world, "%s", problem ? problem : "the planner's answer was no order of the job's ranks");
        return ANSWER_NONE;
    }
    /* The trace will be in the new numbering, so an order is applied only once that is on record. */
    error = folder_rename(world_path(world, "answer"), world_path(world, "accepted"));
    if (error && !folder_has(world_path(world, "accepted"))) {
        request_withdraw(world);
        world_explain(world, "rank 0 could not record the planner's answer (%s)", strerror(error));
        return ANSWER_NONE;
    }
    return answer;
}

void request_withdraw(const struct world_name *world) {
    folder_remove(world_path(world, "accepted"));
}
