#include "guest/node_socket.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "guest/map.h"

static struct sockaddr_un address_of(const char *topic) {
    struct utsname system = {0};
    uname(&system);
    uint64_t digest = digest_bytes(digest_bytes(0, topic, strlen(topic)), system.nodename, strlen(system.nodename));
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "topomap-%u-%016" PRIx64, geteuid(), digest);
    return address;
}

static int failed(int descriptor, int error) {
    close(descriptor);
    errno = error;
    return -1;
}

int node_socket_claim(const char *topic) {
    struct sockaddr_un address = address_of(topic);
    int descriptor = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (descriptor >= 0 && bind(descriptor, (struct sockaddr *)&address, sizeof address) != 0)
        return failed(descriptor, errno);
    return descriptor;
}

int node_socket_connect(const char *topic, int timeout_s) {
    struct sockaddr_un address = address_of(topic);
    int descriptor = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return -1;
    struct timeval timeout = {.tv_sec = timeout_s};
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (connect(descriptor, (struct sockaddr *)&address, sizeof address) != 0)
        return failed(descriptor, errno);
    struct ucred peer;
    socklen_t length = sizeof peer;
    if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != geteuid())
        return failed(descriptor, EPERM);
    return descriptor;
}
