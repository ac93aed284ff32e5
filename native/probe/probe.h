/* The timing loops of `topomap probe`. topomap/probe/native.py is the only caller.
 *
 * CPUs are OS indexes. The caller owns every buffer; each is page-aligned and outlives whatever is given it.
 * A function that returns topomap_failure returns NULL if it worked, and otherwise a reason that stays valid until
 * the thread's next call. */
#ifndef TOPOMAP_PROBE_H
#define TOPOMAP_PROBE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef const char *topomap_failure;

typedef struct {
    char *data;
    size_t bytes;
    size_t cursor; /* where the next measurement goes on, so that it does not find the last one's data in a cache */
} topomap_buffer;

typedef struct {
    double per_second;
    double cpu_share; /* CPU time over wall time, of the thread that had least */
} topomap_sample;

/* A measurement warms up for one window, and then fills one sample in each of `count` more. */
typedef struct {
    double seconds;
    int count;
    topomap_sample *samples;
} topomap_windows;

/* Memory */

/* The name of each streaming kernel that this CPU can run, such as "read avx2", and then NULL. */
const char *topomap_probe_kernel_name(int index);

/* Runs a kernel on each CPU, over its own slice of the buffer, and samples the sum of their bytes per second. */
topomap_failure topomap_probe_stream(const char *kernel, const int *cpus, int threads, topomap_buffer *buffer,
                                     const topomap_windows *windows);

/* As above, but passes over the buffer once, untimed: to bring its pages into being, or to empty these CPUs' caches. */
topomap_failure topomap_probe_pass(const char *kernel, const int *cpus, int threads, topomap_buffer *buffer);

/* Links the buffer's cache lines into one random cycle: each begins with the offset of the next. */
topomap_failure topomap_probe_link(int cpu, topomap_buffer *buffer);

/* Follows that cycle, and samples loads per second. */
topomap_failure topomap_probe_chase(int cpu, topomap_buffer *buffer, const topomap_windows *windows);

/* Keeps a kernel running on each CPU until the load is stopped. */
typedef struct topomap_load topomap_load;
topomap_failure topomap_probe_load_start(const char *kernel, const int *cpus, int threads, topomap_buffer *buffer,
                                         topomap_load **load);
topomap_failure topomap_probe_load_stop(topomap_load *load);

/* Pairs of CPUs */

/* Passes a cache line to and fro, and samples one-way trips per second. */
topomap_failure topomap_probe_handoff(int cpu, int other, const topomap_windows *windows);

/* Passes a message to and fro between two equally large buffers by "shared", "cma" or "vmsplice", and samples one-way
 * bytes per second. If `cold`, each message uses the next part of the buffers. */
topomap_failure topomap_probe_copy(const char *method, int cpu, int other, topomap_buffer *mine, topomap_buffer *theirs,
                                   size_t message_bytes, int cold, const topomap_windows *windows);

/* Fails, with the system's reason, if this method may not be used between two of this user's processes. */
topomap_failure topomap_probe_copy_permitted(const char *method);

/* Channels: a buffer and a way to move it to and from a device or another host. They run on the calling thread. */

typedef struct topomap_channel topomap_channel;

topomap_failure topomap_probe_round_trips(topomap_channel *channel, size_t count, double *seconds);
/* Each of these two includes one round trip, and ends when the last byte has arrived. */
topomap_failure topomap_probe_send(topomap_channel *channel, size_t bytes, double *seconds);
topomap_failure topomap_probe_receive(topomap_channel *channel, size_t bytes, double *seconds);
/* The far end serves the three calls above until the near end dismisses it. Neither is needed for RDMA or a GPU. */
topomap_failure topomap_probe_serve(topomap_channel *channel);
topomap_failure topomap_probe_dismiss(topomap_channel *channel);
void topomap_probe_close(topomap_channel *channel);

/* Over a connected socket, which stays the caller's. A call fails if the far end is silent for `timeout_s`. */
topomap_failure topomap_probe_open_tcp(int socket, int timeout_s, topomap_buffer *buffer, topomap_channel **channel);

/* To the memory of the NVIDIA GPU with this PCI address. Fails unless a test pattern comes back unharmed. */
topomap_failure topomap_probe_open_cuda(const char *pci, topomap_buffer *buffer, topomap_channel **channel);

/* One end of a reliable RDMA connection, on one host or two. Each end is connected to the other's address. */
typedef struct {
    uint8_t gid[16];
    uint64_t buffer;
    uint64_t buffer_bytes;
    uint32_t key;
    uint32_t queue_pair;
    uint32_t lid;
    uint32_t mtu;
} topomap_verbs_address;
typedef struct {
    int port;
    int partition; /* a P_Key without its bit of membership, or -1 for any */
    int service_level;
    int traffic_class;
    int hop_limit;
    int mtu;              /* an enum ibv_mtu, or 0 for the port's */
    int is_global;        /* route by GID even where a LID would do */
    int relaxed_ordering; /* used where the library and the NIC have it */
    int gid_count;
    uint8_t gid_indexes[256]; /* the first that works is taken */
} topomap_verbs_route;
/* The failure of a connection's first transfer, if the NIC sent it and was never acknowledged. */
#define TOPOMAP_NO_ANSWER "RDMA: the far end does not answer"
topomap_failure topomap_probe_open_verbs(const char *device, const topomap_verbs_route *route, topomap_buffer *buffer,
                                         topomap_verbs_address *address, topomap_channel **channel);
topomap_failure topomap_probe_connect_verbs(topomap_channel *channel, const topomap_verbs_address *far);

/* MPI. Ranks are those of MPI_COMM_WORLD, and rank 0 is the root. A rank that waits long for another sleeps. */

topomap_failure topomap_probe_mpi_start(const char *library, int *rank, int *size);
topomap_failure topomap_probe_mpi_finish(void);
/* A barrier that leaves every rank with the largest of their values. */
topomap_failure topomap_probe_mpi_max(int *value);
topomap_failure topomap_probe_mpi_gather(const void *own, void *all, int bytes_each);
topomap_failure topomap_probe_mpi_broadcast(void *data, int bytes);
topomap_failure topomap_probe_mpi_swap(int peer, const void *own, void *theirs, int bytes, double *seconds);
/* Both ends' buffers have the same size. */
topomap_failure topomap_probe_open_mpi(int peer, topomap_buffer *buffer, topomap_channel **channel);
/* Two ranks start moving the buffer from the lower to the higher, compute for a while, and then wait for it. */
topomap_failure topomap_probe_mpi_overlap(int peer, topomap_buffer *buffer, double compute_s, double *seconds);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
