#include "mpi/tracer/link.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "guest/node_socket.h"
#include "mpi/collector/protocol.h"

enum {
    TIMEOUT_S = 60, /* the longest that a stalled file system may hold up the job */
    ATTEMPTS = 2000,
    RETRY_NS = 5000000,
};

static int connection = -1;

/* The run that this rank began in, and the topic of its collector's socket, which is empty until the first join. */
static struct run run;
static char topic[sizeof run.name + PATH_MAX];

static int spawn_collector(const char *folder, int listener) {
    Dl_info self;
    const char *slash = dladdr(&connection, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (!slash)
        return ENOENT;
    char program[PATH_MAX];
    snprintf(program, sizeof program, "%.*s/" COLLECTOR_PROGRAM, (int)(slash - self.dli_fname), self.dli_fname);

    /* Not fork: that would copy the rank's page tables, and disturb memory that a NIC has pinned. */
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, listener, STDIN_FILENO);
    pid_t child = 0;
    int error = posix_spawn(&child, program, &actions, NULL, (char *[]){program, (char *)folder, run.name, NULL},
                            (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    /* The child detaches and exits at once, so the program never meets it in a wait of its own. */
    while (!error && waitpid(child, NULL, 0) < 0 && errno == EINTR) {
    }
    return error;
}

static bool connect_to_collector(void) {
    connection = node_socket_connect(topic, TIMEOUT_S);
    return connection >= 0;
}

/* Connects before the collector runs, which therefore never starts without a rank. */
static int become_first(const char *folder, int listener) {
    int error = 0;
    if (listen(listener, SOMAXCONN) != 0 || !connect_to_collector())
        error = errno;
    else
        error = spawn_collector(folder, listener);
    close(listener);
    return error;
}

static void disconnect(void) {
    if (connection >= 0)
        close(connection);
    connection = -1;
}

static int connect_or_start(const char *folder) {
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        int listener = node_socket_claim(topic);
        if (listener >= 0)
            return become_first(folder, listener);
        if (errno == EADDRINUSE && connect_to_collector())
            return 0;
        /* Refused means that the first rank does not listen yet, or that its collector has just left. */
        if (errno != ECONNREFUSED && errno != EINTR)
            return errno;
        nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
    }
    return ETIMEDOUT;
}

/* `descriptor` goes along unless it is -1. */
static int send_request(char request, int descriptor) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&request, 1}, .msg_iovlen = 1};
    if (descriptor >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = (struct cmsghdr *)control;
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    }
    while (sendmsg(connection, &message, MSG_NOSIGNAL) < 0)
        if (errno != EINTR)
            return errno;
    return 0;
}

/* ECONNRESET means that the collector is gone. */
static int ask(char request) {
    if (send_request(request, -1) != 0)
        return ECONNRESET;
    /* A timer signal would restart the socket's own timeout for ever. */
    for (time_t deadline = time(NULL) + TIMEOUT_S; time(NULL) <= deadline;) {
        int reply = 0;
        ssize_t received = recv(connection, &reply, sizeof reply, 0);
        if (received == sizeof reply)
            return reply;
        if (received >= 0 || (errno != EINTR && errno != EAGAIN))
            return ECONNRESET;
    }
    return ETIMEDOUT;
}

int link_join(const char *folder, int descriptor) {
    if (!topic[0]) {
        run = current_run(folder);
        snprintf(topic, sizeof topic, "%s %s", run.name, folder);
        /* A forked child that outlives the rank would hide the rank's end from the collector. */
        pthread_atfork(NULL, NULL, disconnect);
    }
    if (connection >= 0 && send_request(REQUEST_JOIN, descriptor) == 0)
        return 0;
    disconnect();
    int error = connect_or_start(folder);
    return error ? error : send_request(REQUEST_JOIN, descriptor);
}

int link_finish(const char *folder, int descriptor) {
    int error = ask(REQUEST_FINISH);
    if (error != ECONNRESET)
        return error;
    disconnect();
    error = link_join(folder, descriptor);
    return error ? error : ask(REQUEST_FINISH);
}

void link_save(void) {
    ask(REQUEST_SAVE);
}
