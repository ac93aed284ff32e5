#include "mpi/renumber/identity.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "guest/map.h"
#include "mpi/abi/abi.h"

/* What a launcher says about this process. An outer launcher's variables are inherited, so a claim counts only if it
 * has MPI's own rank and size. `job` is 0 if it does not say which job this is. `is_innermost` means that the MPI
 * library can have been started by no other. */
struct claim {
    long rank, size;
    uint64_t job;
    bool is_innermost;
};

enum { OPEN_MPI, HYDRA, FLUX, PALS, SLURM, PMIX, CLAIM_COUNT };

static struct claim claims[CLAIM_COUNT];

/* Of a process manager that has no claim here. It differs between hosts, so only a job on one host is renumbered. */
static uint64_t stranger;

static long number_in(const char *variable) {
    const char *text = getenv(variable);
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : -1;
    return end && end != text && !*end ? number : -1;
}

static uint64_t with_text(uint64_t digest, const char *text) {
    return text && text[0] ? digest_bytes(digest_word(digest, strlen(text)), text, strlen(text)) : digest;
}

/* 0 without the first variable. The second may be missing. */
static uint64_t job_in(const char *variable, const char *other_variable) {
    uint64_t job = with_text(0, getenv(variable));
    return job && other_variable ? with_text(job, getenv(other_variable)) : job;
}

/* The process at the other end of PMI_FD. `words` are those of its command line, and empty if that cannot be read. */
struct manager {
    pid_t pid;
    char words[4096];
};

static void find_manager(struct manager *manager) {
    struct ucred peer;
    if (getsockopt((int)number_in("PMI_FD"), SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return;
    manager->pid = peer.pid;
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/cmdline", peer.pid);
    FILE *file = fopen(path, "re");
    if (file) {
        manager->words[fread(manager->words, 1, sizeof manager->words - 2, file)] = '\0';
        (void)fclose(file);
    }
}

static const char *word_after(const char *words, const char *option) {
    for (const char *word = words; *word; word += strlen(word) + 1)
        if (strcmp(word, option) == 0)
            return word + strlen(word) + 1;
    return NULL;
}

static bool may_be_hydra(const struct manager *manager) {
    return mpi_abi.family != MPI_FAMILY_OPEN_MPI && getenv("PMI_FD") && getenv("MPI_LOCALNRANKS") &&
           (!manager->words[0] || strstr(manager->words, "hydra"));
}

/* MPICH's Hydra gives a job no variable, but each of its proxies is told the host and port at which mpiexec listens. */
static uint64_t hydra_job(const struct manager *manager) {
    uint64_t job = with_text(0, word_after(manager->words, "--control-port"));
    if (job)
        return with_text(job, word_after(manager->words, "--pgid"));
    return job_in("I_MPI_HYDRA_UUID", NULL);
}

/* Open MPI 4's namespace has only 16 bits of mpirun's name, but its key is random. Open MPI 5's has mpirun's host and
 * process number, which two containers may share; on a single host, the port of its server settles that. */
static uint64_t open_mpi_job(void) {
    uint64_t job = job_in("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports");
    bool is_on_one_host = number_in("OMPI_COMM_WORLD_LOCAL_SIZE") == number_in("OMPI_COMM_WORLD_SIZE");
    return job && is_on_one_host ? with_text(job, getenv("PMIX_SERVER_URI2")) : job;
}

static struct claim claim_of(const char *rank_variable, const char *size_variable, uint64_t job) {
    return (struct claim){.rank = number_in(rank_variable), .size = number_in(size_variable), .job = job};
}

void identity_prepare(void) {
    struct manager manager = {0};
    find_manager(&manager);
    claims[OPEN_MPI] = claim_of("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", open_mpi_job());
    claims[OPEN_MPI].is_innermost = mpi_abi.family == MPI_FAMILY_OPEN_MPI;
    if (may_be_hydra(&manager)) {
        claims[HYDRA] = claim_of("PMI_RANK", "PMI_SIZE", hydra_job(&manager));
        claims[HYDRA].is_innermost = manager.words[0] != '\0';
    }
    /* An instance inside another counts its jobs anew. */
    claims[FLUX] = claim_of("FLUX_TASK_RANK", "FLUX_JOB_SIZE", job_in("FLUX_JOB_ID", "FLUX_JOB_ID_PATH"));
    claims[PALS] = claim_of("PALS_RANKID", "PMI_SIZE", job_in("PALS_APID", NULL));
    claims[SLURM] = claim_of("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", job_in("SLURM_STEP_ID", "SLURM_JOB_ID"));
    claims[PMIX] = (struct claim){.rank = number_in("PMIX_RANK"), .job = job_in("PMIX_NAMESPACE", NULL)};

    stranger = with_text(0, getenv("PMI_PORT"));
    if (manager.words[0] && !strstr(manager.words, "slurmstepd"))
        stranger = digest_word(stranger, manager.pid);
}

uint64_t identity_of_world(int rank, int size) {
    uint64_t identity = 0;
    for (int launcher = 0; launcher < CLAIM_COUNT; launcher++) {
        const struct claim *claim = &claims[launcher];
        /* PMIx gives no size, so the rank of a launcher's own daemon could pass for this one's. */
        if (claim->rank != rank || (launcher == PMIX ? identity != 0 : claim->size != size))
            continue;
        if (!claim->job)
            return 0;
        /* These two are often around another launcher, which may be one that makes no claim. */
        if (!identity && (launcher == SLURM || launcher == PMIX))
            identity = stranger;
        identity = digest_word(identity, claim->job) | 1;
        if (claim->is_innermost)
            break;
    }
    return identity;
}
