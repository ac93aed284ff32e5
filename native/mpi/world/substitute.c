/* Makes the substitute, and keeps it like the world in what takes no callback. */
#include <stdlib.h>

#include "mpi/abi/queries.h"
#include "mpi/interposer/exports.h"
#include "mpi/interposer/interposer.h"
#include "mpi/world/internal.h"

/* Above MPI_MAX_OBJECT_NAME in every library. */
enum { NAME_BYTES = 1024 };

int world_launcher_rank, world_program_rank;

/* The launcher's rank for each of the program's. */
static int *processes;
static int process_count;

static bool has_buffer;

static bool has_failed;

/* Stands in for the world's error handler, which would end the job over a step that it can do without. */
static void note_failure(void) {
    has_failed = true;
}

static bool all_agree(bool holds) {
    int all = holds && !has_failed;
    return pmpi.Allreduce(mpi_abi.in_place, &all, 1, mpi_abi.type_int, mpi_abi.op_min, mpi_abi.comm_world) == 0 && all;
}

/* MPI_HOST and MPI_IO may be ranks, although no known library makes them so. Such a rank has to keep its number. */
static bool keeps_meaning(int key) {
    const int *rank = NULL;
    int is_set = 0;
    pmpi.Comm_get_attr(mpi_abi.comm_world, key, (void *)&rank, &is_set);
    return !is_set || *rank < 0 || *rank >= process_count || processes[*rank] == *rank;
}

static bool learn_order(mpi_handle renumbered) {
    return pmpi.Allgather(&world_launcher_rank, 1, mpi_abi.type_int, processes, 1, mpi_abi.type_int, renumbered) == 0 &&
           keeps_meaning(mpi_abi.host) && keeps_meaning(mpi_abi.io);
}

static void copy_name(mpi_handle substitute) {
    char name[NAME_BYTES] = "";
    int length = 0;
    pmpi.Comm_get_name(mpi_abi.comm_world, name, &length);
    pmpi.Comm_set_name(substitute, name);
}

void world_notes_buffer(mpi_handle comm, bool is_attached) {
    if (is_substitute(comm))
        has_buffer = is_attached;
}

static int flush_buffer(void) {
    return has_buffer ? pmpi.Comm_flush_buffer(world_substitute) : 0;
}

/* MPI_Finalize delivers what is in the world's buffer, but forgets a communicator that nobody has freed. The first
 * attribute of MPI_COMM_SELF is deleted last, while MPI is still whole. */
static void flush_buffer_at_end(void) {
    int key = 0;
    if (pmpi.Comm_flush_buffer && pmpi.Comm_create_keyval(decline_copy, flush_buffer, &key, NULL) == 0)
        pmpi.Comm_set_attr(mpi_abi.comm_self, key, NULL);
}

/* 0 on all ranks, or on none. */
static mpi_handle split_world(int new_rank) {
    mpi_handle renumbered = 0;
    processes = malloc(process_count * sizeof *processes);
    bool is_made = pmpi.Comm_split(mpi_abi.comm_world, 0, new_rank, &renumbered) == 0 && !has_failed;
    bool is_right = is_made && processes && mpi_comm_rank(renumbered) == new_rank;
    if (all_agree(is_right) && all_agree(learn_order(renumbered)))
        return renumbered;
    if (is_made)
        pmpi.Comm_free(&renumbered);
    free(processes);
    return 0;
}

static mpi_handle try_to_split_world(int new_rank) {
    /* In MPICH, a fatal error ends the whole job only as long as the communicator has never been given a handler. */
    if (mpi_abi.family != MPI_FAMILY_OPEN_MPI)
        return split_world(new_rank);
    mpi_handle usual = 0;
    mpi_handle lenient = 0;
    pmpi.Comm_get_errhandler(mpi_abi.comm_world, &usual);
    pmpi.Comm_create_errhandler(note_failure, &lenient);
    pmpi.Comm_set_errhandler(mpi_abi.comm_world, lenient);
    mpi_handle renumbered = split_world(new_rank);
    pmpi.Comm_set_errhandler(mpi_abi.comm_world, usual);
    if (renumbered)
        pmpi.Comm_set_errhandler(renumbered, usual);
    pmpi.Errhandler_free(&lenient);
    pmpi.Errhandler_free(&usual);
    return renumbered;
}

bool world_renumber(int new_rank) {
    world_launcher_rank = mpi_comm_rank(mpi_abi.comm_world);
    world_program_rank = new_rank;
    process_count = mpi_comm_size(mpi_abi.comm_world);
    mpi_handle renumbered = try_to_split_world(new_rank);
    if (!renumbered)
        return false;
    copy_name(renumbered);
    attributes_prepare(renumbered);
    errhandlers_prepare(renumbered);
    flush_buffer_at_end();
    exports_find_tool(&chained_tool);
    world_hide_from_tool();
    world_substitute = renumbered;
    return true;
}

int world_on_both(struct any_call call) {
    int result = 0;
    if (!succeeds(call, &result) || !is_true_world(call.words[0]))
        return result;
    call.words[0] = world_substitute;
    return (int)make_call(call);
}

/* The ranks in `group` of the world's processes, in the program's order. Returns how many of them are in it. */
static int find_members(mpi_handle session, mpi_handle group, int *members) {
    mpi_handle everyone = 0;
    int count = 0;
    if (pmpi.Group_from_session_pset(session, "mpi://WORLD", &everyone) != 0)
        return 0;
    pmpi.Group_translate_ranks(everyone, process_count, processes, group, members);
    pmpi.Group_free(&everyone);
    for (int i = 0; i < process_count; i++)
        if (members[i] != MPI_ABI_UNDEFINED)
            members[count++] = members[i];
    return count;
}

/* The members of a process set come in the order of the world. */
int world_group_of_set(struct any_call call) {
    enum { SESSION, NAME, NEW_GROUP };
    int result = 0;
    if (!succeeds(call, &result))
        return result;
    void *group = as_pointer(call.words[NEW_GROUP]);
    mpi_handle launched = mpi_handle_at(group, 0);
    int size = 0;
    if (pmpi.Group_size(launched, &size) != 0 || size < 2)
        return result;
    /* Translating takes Open MPI a time of the square of the ranks. */
    bool is_world = strcasecmp(as_pointer(call.words[NAME]), "mpi://WORLD") == 0;
    int *members = is_world ? NULL : malloc(process_count * sizeof *members);
    if (!is_world && !members)
        stop_for("a rank ran out of memory");
    if (is_world || find_members(call.words[SESSION], launched, members) == size) {
        result = pmpi.Group_incl(launched, size, is_world ? processes : members, group);
        pmpi.Group_free(&launched);
    }
    free(members);
    return result;
}
