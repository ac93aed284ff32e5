// The user's MPI library, as a channel and as the means by which the hosts' probes agree.
#include "mpi/abi/abi.h"
#include "probe/channel.hpp"

#include <algorithm>
#include <stdexcept>
#include <thread>

using namespace topomap::probe;

namespace {

enum Tag { kChannelTag, kSwapTag, kOverlapTag };

constexpr size_t kSmallMessageBytes = 64;
// The shortest nap lasts about 0.1 ms, which is a small part of any wait that has gone on this long.
constexpr double kSpinSeconds = 0.001;
// Naps grow with the wait, so that ranks which sit out a round leave the CPUs to those which measure.
constexpr double kNapShareOfWait = 0.01, kShortestNapSeconds = 50e-6, kLongestNapSeconds = 0.002;
constexpr int kPollsAClockReading = 16;

void check(const char *name, int code) {
    if (code != 0)
        throw std::runtime_error(std::string(name) + " failed with code " + std::to_string(code));
}

int own_rank() {
    int rank = 0;
    check("MPI_Comm_rank", pmpi.Comm_rank(mpi_abi.comm_world, &rank));
    return rank;
}

bool finished(mpi_handle &request) {
    int done = 0;
    check("MPI_Test", pmpi.Test(&request, &done, mpi_abi.status_ignore));
    return done != 0;
}

// A rank that spins takes the CPU from whatever else carries the traffic, such as the kernel's softirq threads.
// Not for large messages, which many libraries move only while they are being called.
void wait_patiently(mpi_handle &request) {
    const double started_s = now_s();
    while (now_s() < started_s + kSpinSeconds)
        for (int poll = 0; poll < kPollsAClockReading; ++poll)
            if (finished(request))
                return;
    while (!finished(request)) {
        const double nap_s =
            std::clamp(kNapShareOfWait * (now_s() - started_s), kShortestNapSeconds, kLongestNapSeconds);
        std::this_thread::sleep_for(std::chrono::duration<double>(nap_s));
    }
}

mpi_handle start_send(const void *data, size_t bytes, int peer, Tag tag) {
    mpi_handle request = 0;
    check("MPI_Isend",
          pmpi.Isend(data, static_cast<int>(bytes), mpi_abi.type_byte, peer, tag, mpi_abi.comm_world, &request));
    return request;
}

mpi_handle start_receive(void *data, size_t bytes, int peer, Tag tag) {
    mpi_handle request = 0;
    check("MPI_Irecv",
          pmpi.Irecv(data, static_cast<int>(bytes), mpi_abi.type_byte, peer, tag, mpi_abi.comm_world, &request));
    return request;
}

void complete(mpi_handle request, size_t bytes) {
    if (bytes <= kSmallMessageBytes)
        wait_patiently(request);
    else
        check("MPI_Wait", pmpi.Wait(&request, mpi_abi.status_ignore));
}

void swap_with(int peer, const void *own, void *theirs, size_t bytes) {
    const mpi_handle arrival = start_receive(theirs, bytes, peer, kSwapTag);
    complete(start_send(own, bytes, peer, kSwapTag), bytes);
    complete(arrival, bytes);
}

void meet(int peer) {
    char own = 0, theirs = 0;
    swap_with(peer, &own, &theirs, 1);
}

class MpiChannel : public MessageChannel {
public:
    MpiChannel(int peer, const topomap_buffer &buffer) : MessageChannel(buffer), peer_(peer) {}

private:
    void put(const void *data, size_t bytes) override {
        check("MPI_Send",
              pmpi.Send(data, static_cast<int>(bytes), mpi_abi.type_byte, peer_, kChannelTag, mpi_abi.comm_world));
    }

    void get(void *data, size_t bytes) override { complete(start_receive(data, bytes, peer_, kChannelTag), bytes); }

    int peer_;
};

} // namespace

topomap_failure topomap_probe_mpi_start(const char *library, int *rank, int *size) {
    return guarded([&] {
        if (const char *reason = mpi_open(library))
            throw std::runtime_error(reason);
        check("MPI_Init", pmpi.Init(nullptr, nullptr));
        *rank = own_rank();
        check("MPI_Comm_size", pmpi.Comm_size(mpi_abi.comm_world, size));
    });
}

topomap_failure topomap_probe_mpi_finish() {
    return guarded([] { check("MPI_Finalize", pmpi.Finalize()); });
}

topomap_failure topomap_probe_mpi_max(int *value) {
    return guarded([&] {
        mpi_handle request = 0;
        check("MPI_Iallreduce", pmpi.Iallreduce(mpi_abi.in_place, value, 1, mpi_abi.type_int, mpi_abi.op_max,
                                                mpi_abi.comm_world, &request));
        wait_patiently(request);
    });
}

topomap_failure topomap_probe_mpi_gather(const void *own, void *all, int bytes_each) {
    return guarded([&] {
        check("MPI_Gather", pmpi.Gather(own, bytes_each, mpi_abi.type_byte, all, bytes_each, mpi_abi.type_byte, 0,
                                        mpi_abi.comm_world));
    });
}

topomap_failure topomap_probe_mpi_broadcast(void *data, int bytes) {
    return guarded([&] { check("MPI_Bcast", pmpi.Bcast(data, bytes, mpi_abi.type_byte, 0, mpi_abi.comm_world)); });
}

topomap_failure topomap_probe_mpi_swap(int peer, const void *own, void *theirs, int bytes, double *seconds) {
    return guarded([&] { *seconds = seconds_of([&] { swap_with(peer, own, theirs, bytes); }); });
}

topomap_failure topomap_probe_open_mpi(int peer, topomap_buffer *buffer, topomap_channel **channel) {
    return guarded([&] { *channel = new MpiChannel(peer, *buffer); });
}

topomap_failure topomap_probe_mpi_overlap(int peer, topomap_buffer *buffer, double compute_s, double *seconds) {
    return guarded([&] {
        const bool sender = own_rank() < peer;
        meet(peer);
        *seconds = seconds_of([&] {
            const mpi_handle request = sender ? start_send(buffer->data, buffer->bytes, peer, kOverlapTag)
                                              : start_receive(buffer->data, buffer->bytes, peer, kOverlapTag);
            for (const double end_s = now_s() + compute_s; now_s() < end_s;) {
            }
            complete(request, buffer->bytes);
            meet(peer);
        });
    });
}
