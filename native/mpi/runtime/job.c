#include "mpi/runtime/job.h"

#include <stdlib.h>

#include "mpi/interposer/interposer.h"

struct job job;

void *job_allocate(size_t count, size_t item_bytes) {
    void *memory = calloc(count ? count : 1, item_bytes);
    if (memory)
        return memory;
    warn_once("runtime memory", "the runtime is out of memory on rank %d", job.rank);
    pmpi.Abort(mpi_abi.comm_world, EXIT_FAILURE);
    abort();
}

bool job_all_agree(mpi_handle comm, bool holds) {
    int all = holds;
    pmpi.Allreduce(mpi_abi.in_place, &all, 1, mpi_abi.type_int, mpi_abi.op_min, comm);
    return all;
}

static bool describes_this_rank(const struct plan_file *plan) {
    const char *planned_rank = getenv(PLAN_RANK_VARIABLE);
    return plan && planned_rank && strtol(planned_rank, NULL, 10) == job.rank &&
           (int)plan_file_ranks(plan) == mpi_comm_size(mpi_abi.comm_world) && plan_file_rank(plan, job.rank, &job.own);
}

bool job_open(void) {
    if (mpi_is_spawned())
        return false;
    job.rank = mpi_comm_rank(mpi_abi.comm_world);
    const char *path = getenv(PLAN_FILE_VARIABLE);
    const char *problem;
    struct plan_file *plan = path ? plan_file_open(path, &problem) : NULL;
    if (job_all_agree(mpi_abi.comm_world, describes_this_rank(plan))) {
        job.plan = plan;
        return true;
    }
    plan_file_close(plan);
    if (job.rank == 0)
        warn_once("runtime plan", "the ranks of MPI_COMM_WORLD are not those of the plan, so the runtime stays off");
    return false;
}

void job_close(void) {
    plan_file_close(job.plan);
    job.plan = NULL;
}

/* The rule by which topomap/launch/rank_table.py chooses leaders. Both lists ascend. */
static bool is_near_nic(const struct plan_rank *entry) {
    if (entry->nic_count == 0)
        return false;
    struct plan_indexes near = plan_rank_nic(entry, 0).near_cpus;
    for (uint32_t i = 0, j = 0; i < near.count && j < entry->cpus.count;) {
        if (near.values[i] == entry->cpus.values[j])
            return true;
        if (near.values[i] < entry->cpus.values[j])
            i++;
        else
            j++;
    }
    return false;
}

static int *world_ranks_of(mpi_handle comm, int count) {
    int *ranks = job_allocate(count, sizeof *ranks);
    for (int rank = 0; rank < count; rank++)
        ranks[rank] = rank;
    if (comm == mpi_abi.comm_world)
        return ranks;
    int *world_ranks = job_allocate(count, sizeof *world_ranks);
    mpi_handle group = 0;
    mpi_handle world_group = 0;
    pmpi.Comm_group(comm, &group);
    pmpi.Comm_group(mpi_abi.comm_world, &world_group);
    pmpi.Group_translate_ranks(group, count, ranks, world_group, world_ranks);
    pmpi.Group_free(&group);
    pmpi.Group_free(&world_group);
    free(ranks);
    return world_ranks;
}

static bool describe(struct member *member, int rank, int world_rank) {
    if (world_rank >= 0 && job.table.host) {
        int host = job.table.host[world_rank];
        *member = (struct member){rank, world_rank, .location = job.table.location[host], .host = host};
        return true;
    }
    struct plan_rank entry;
    if (world_rank < 0 || !plan_file_rank(job.plan, world_rank, &entry))
        return false;
    *member = (struct member){
        .rank = rank,
        .world_rank = world_rank,
        .location = (int)entry.site_leader,
        .host = (int)entry.host_index,
        .is_near_nic = is_near_nic(&entry),
        .colours = entry.colours,
    };
    return true;
}

struct member *members_of(mpi_handle comm) {
    comm &= mpi_abi.handle_mask;
    if (!job_is_open() || !mpi_may_be(MPI_KIND_COMM, comm) || mpi_is_inter(comm))
        return NULL;
    int count = mpi_comm_size(comm);
    int *world_ranks = world_ranks_of(comm, count);
    struct member *members = job_allocate(count, sizeof *members);
    int known = 0;
    while (known < count && describe(&members[known], known, world_ranks[known]))
        known++;
    free(world_ranks);
    if (known == count)
        return members;
    free(members);
    return NULL;
}
