#include "mpi/tracer/tcp.h"

#include <dirent.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "mpi/tracer/recorder.h"
#include "mpi/tracer/store.h"

struct connection {
    struct cell *fields[TCP_FIELDS];
};

static struct map connections;

/* 0 if the socket has no such address. An IPv4 address has one digest, also when an IPv6 socket reports it. */
static uint64_t address_digest(int descriptor, bool remote) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {0}};
    socklen_t length = sizeof address;
    if ((remote ? getpeername(descriptor, &address.any, &length) : getsockname(descriptor, &address.any, &length)) != 0)
        return 0;
    if (address.any.sa_family == AF_INET)
        return digest_bytes(address.v4.sin_port, &address.v4.sin_addr, sizeof address.v4.sin_addr);
    size_t skipped = IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr) ? sizeof(struct in6_addr) - sizeof(struct in_addr) : 0;
    return digest_bytes(address.v6.sin6_port, address.v6.sin6_addr.s6_addr + skipped,
                        sizeof(struct in6_addr) - skipped);
}

static struct connection *find_connection(int descriptor) {
    uint64_t local = address_digest(descriptor, false);
    uint64_t remote = address_digest(descriptor, true);
    struct connection *connection = remote ? recorder_object(&connections, local, remote, sizeof *connection) : NULL;
    if (connection && !connection->fields[0]) {
        uint32_t owner = 0;
        store_add((struct cell){.type = CELL_SOCKET, .count = local, .amount = remote}, &owner);
        for (int field = 0; field < TCP_FIELDS; field++)
            connection->fields[field] =
                store_add((struct cell){.type = CELL_TCP, .detail = field, .owner = owner}, NULL);
    }
    return connection;
}

static uint64_t buffer_bytes(int descriptor, int option) {
    int bytes = 0;
    socklen_t length = sizeof bytes;
    getsockopt(descriptor, SOL_SOCKET, option, &bytes, &length);
    return bytes;
}

static void raise_to(struct cell *cell, uint64_t value) {
    if (value > cell->amount)
        cell->amount = value;
}

static void sample(int descriptor) {
    struct tcp_info info = {0};
    socklen_t length = sizeof info;
    if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &length) != 0)
        return;
    struct connection *connection = find_connection(descriptor);
    if (!connection)
        return;
    struct cell **fields = connection->fields;
    fields[TCP_SAMPLES]->amount++;
    fields[TCP_RTT_US]->amount = info.tcpi_rtt;
    fields[TCP_MIN_RTT_US]->amount = info.tcpi_min_rtt == UINT32_MAX ? info.tcpi_rtt : info.tcpi_min_rtt;
    raise_to(fields[TCP_MAX_CONGESTION_WINDOW_BYTES], (uint64_t)info.tcpi_snd_cwnd * info.tcpi_snd_mss);
    raise_to(fields[TCP_MAX_SEND_BUFFER_BYTES], buffer_bytes(descriptor, SO_SNDBUF));
    raise_to(fields[TCP_MAX_RECEIVE_BUFFER_BYTES], buffer_bytes(descriptor, SO_RCVBUF));
    fields[TCP_ACKED_BYTES]->amount = info.tcpi_bytes_acked;
    fields[TCP_SEGMENTS]->amount = info.tcpi_data_segs_out;
    fields[TCP_RETRANSMITTED_SEGMENTS]->amount = info.tcpi_total_retrans;
    fields[TCP_BUSY_US]->amount = info.tcpi_busy_time;
    fields[TCP_RECEIVE_WINDOW_LIMITED_US]->amount = info.tcpi_rwnd_limited;
    fields[TCP_SEND_BUFFER_LIMITED_US]->amount = info.tcpi_sndbuf_limited;
}

void sample_tcp_connections(void) {
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return;
    for (const struct dirent *entry = readdir(descriptors); entry; entry = readdir(descriptors))
        if (entry->d_name[0] != '.')
            sample((int)strtol(entry->d_name, NULL, 10));
    closedir(descriptors);
}
