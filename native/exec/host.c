#include "exec/host.h"

#include <limits.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

const char *host_name(void) {
    static char name[HOST_NAME_MAX + 1];
    if (!name[0])
        gethostname(name, HOST_NAME_MAX);
    return name;
}

static bool same_name(const char *a, const char *b) {
    if (strchr(a, '.') && strchr(b, '.'))
        return strcasecmp(a, b) == 0;
    size_t length = strcspn(a, ".");
    return length == strcspn(b, ".") && strncasecmp(a, b, length) == 0;
}

bool host_is_named(const char *name) {
    /* Under mpirun inside a batch job, a rank may inherit the first host's SLURMD_NODENAME. Only srun's own tasks have
     * a SLURM_TASK_PID that is theirs. */
    const char *slurm_name = getenv("SLURMD_NODENAME"), *task = getenv("SLURM_TASK_PID");
    bool from_slurm = slurm_name && task && strtol(task, NULL, 10) == getpid();
    return same_name(name, host_name()) || (from_slurm && same_name(name, slurm_name));
}

/* The kernel lets a socket bind only to an address of this host. Nothing is sent. */
static bool is_own_address(const struct addrinfo *address) {
    int descriptor = socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return false;
    bool own = bind(descriptor, address->ai_addr, address->ai_addrlen) == 0;
    close(descriptor);
    return own;
}

bool host_is(const char *name) {
    if (!name[0] || host_is_named(name))
        return true;
    struct addrinfo *addresses = NULL;
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &addresses) != 0)
        return false;
    bool own = false;
    for (const struct addrinfo *address = addresses; address && !own; address = address->ai_next)
        own = is_own_address(address);
    freeaddrinfo(addresses);
    return own;
}
