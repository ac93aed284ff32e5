#include "mpi/renumber/roll_call.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest/node_socket.h"
#include "mpi/renumber/attendance.h"
#include "mpi/renumber/waiting.h"

enum {
    MAX_GROUP = 4096,
    /* In units of patience. Rank 0 says "go" within two of its call, so three cover any message that follows from it.
     */
    LATEST_GO = 2,
    LATEST_MESSAGE = 3,
};

struct sitting {
    struct world_name world;
    int rank;
    struct pace pace;
    uint64_t patience_ns;
    uint64_t called_ns; /* when this rank made the call or heard it */
};

static bool is_overdue(const struct sitting *sitting) {
    return monotonic_ns() - sitting->pace.began_ns >= sitting->patience_ns;
}

/* Holds the time of the call while the roll is open, which keeps a later world of this identity out of an earlier's. */
static struct path mailbox(const struct world_name *world) {
    return path_of("calls/%d-%016" PRIx64, world->size, world->identity);
}

static bool is_open(const struct world_name *world) {
    folder_refresh(world_path(world, ""));
    return folder_has(world_path(world, "open"));
}

/* Neither name is looked up before the roll has closed, so no cache holds its absence. */
static enum verdict recorded_verdict(const struct world_name *world) {
    folder_refresh(world_path(world, ""));
    if (folder_has(world_path(world, "go")))
        return VERDICT_GO;
    return folder_has(world_path(world, "stay")) ? VERDICT_STAY : VERDICT_UNKNOWN;
}

static int try_to_close(const struct world_name *world, enum verdict verdict) {
    return folder_rename(world_path(world, "open"), world_path(world, verdict == VERDICT_GO ? "go" : "stay"));
}

/* Closes the roll unless it is closed, and returns the verdict. A failed rename proves nothing: one whose reply was
 * lost is repeated, and then fails although it was done. `error` is that of a change without which there can be no
 * "go". */
static enum verdict withdraw(const struct world_name *world, int error) {
    enum verdict verdict = try_to_close(world, VERDICT_STAY) == 0 ? VERDICT_STAY : recorded_verdict(world);
    return verdict == VERDICT_UNKNOWN && folder_refused(error) ? VERDICT_STAY : verdict;
}

static struct roll roll_with(const struct sitting *sitting, enum verdict verdict) {
    uint64_t until_ns = sitting->called_ns + LATEST_MESSAGE * sitting->patience_ns;
    uint64_t now_ns = monotonic_ns();
    uint64_t listen_ns = until_ns > now_ns + sitting->patience_ns ? until_ns - now_ns : sitting->patience_ns;
    return (struct roll){verdict, sitting->rank, sitting->world.call, listen_ns};
}

/* Rank 0 */

int roll_call_make_directory(struct world_name *world) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    world->call = (uint64_t)now.tv_sec * 1000 * MS + now.tv_nsec;
    return folder_make(world_path(world, ""));
}

static int announce(struct world_name *world) {
    int error = roll_call_make_directory(world);
    error = error ? error : folder_make(world_path(world, "present"));
    error = error ? error : folder_write(world_path(world, "open"), O_EXCL, NULL, 0);
    return error ? error : folder_write(mailbox(world), O_TRUNC, &world->call, sizeof world->call);
}

static bool await_all(const struct sitting *sitting, bool *seen) {
    for (;;) {
        bool is_last_look = is_overdue(sitting);
        if (attendance_is_complete(&sitting->world, seen))
            return true;
        if (is_last_look || !is_open(&sitting->world))
            return false;
        nap(&sitting->pace);
        folder_touch(world_path(&sitting->world, "present"));
    }
}

static enum verdict call(struct sitting *sitting) {
    struct world_name *world = &sitting->world;
    sitting->called_ns = monotonic_ns();
    bool *seen = malloc(world->size * sizeof *seen);
    int error = seen ? announce(world) : ENOMEM;
    bool is_complete = !error && await_all(sitting, seen);
    free(seen);
    if (is_complete)
        error = folder_write(mailbox(world), O_TRUNC, NULL, 0);
    if (is_complete && !error && monotonic_ns() - sitting->called_ns < LATEST_GO * sitting->patience_ns) {
        error = try_to_close(world, VERDICT_GO);
        enum verdict verdict = error ? withdraw(world, error) : VERDICT_GO;
        if (verdict != VERDICT_STAY || error == ENOENT)
            return verdict;
    }
    if (error)
        world_explain(world, "rank 0 could not call the roll (%s)", strerror(error));
    try_to_close(world, VERDICT_STAY);
    return VERDICT_STAY;
}

/* A host's speaker */

/* The ranks from `answered` on are not in the folder yet. The first is the speaker's own, and has no connection. */
struct group {
    int listener;
    int connections[MAX_GROUP], connection_count;
    int ranks[MAX_GROUP], rank_count, answered;
    struct pollfd awaited[MAX_GROUP]; /* the listener, and the connections that have not said their rank */
    int awaited_count;
};

static void admit(struct group *group) {
    int connection = accept4(group->listener, NULL, NULL, SOCK_CLOEXEC);
    if (connection < 0) {
        /* Without a free descriptor the listener would stay ready for ever. */
        if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
            group->awaited[0].fd = -1;
        return;
    }
    struct ucred peer;
    if (group->connection_count + 1 == MAX_GROUP ||
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 ||
        peer.uid != geteuid()) {
        close(connection);
        return;
    }
    group->connections[group->connection_count++] = connection;
    group->awaited[group->awaited_count++] = (struct pollfd){.fd = connection, .events = POLLIN};
}

static void hear_group_until(struct group *group, uint64_t until_ns) {
    for (uint64_t now_ns = monotonic_ns(); now_ns < until_ns; now_ns = monotonic_ns()) {
        if (poll(group->awaited, group->awaited_count, (int)((until_ns - now_ns + MS - 1) / MS)) <= 0)
            continue;
        for (int index = group->awaited_count - 1; index > 0; index--) {
            if (!group->awaited[index].revents)
                continue;
            int rank = 0;
            if (recv(group->awaited[index].fd, &rank, sizeof rank, MSG_DONTWAIT) == sizeof rank)
                group->ranks[group->rank_count++] = rank;
            group->awaited[index] = group->awaited[--group->awaited_count];
        }
        if (group->awaited[0].revents)
            admit(group);
    }
}

static bool await_call(struct sitting *sitting, struct group *group) {
    do {
        hear_group_until(group, next_look_ns(&sitting->pace));
        uint64_t call = 0;
        if (folder_read_mailbox(mailbox(&sitting->world), &call, sizeof call) == sizeof call && call) {
            sitting->world.call = call;
            sitting->called_ns = monotonic_ns();
            return true;
        }
    } while (!is_overdue(sitting));
    return false;
}

/* Only so that the user can be told which ranks were absent, and which were late. */
static void sign_outside(struct world_name world, struct group *group) {
    world.call = 0;
    folder_make(world_path(&world, ""));
    folder_make(world_path(&world, "present"));
    attendance_add(&world, group->ranks + group->answered, group->rank_count - group->answered);
}

static enum verdict speak(struct sitting *sitting, struct group *group) {
    const struct world_name *world = &sitting->world;
    int error = 0;
    bool has_closed = !await_call(sitting, group) || !is_open(world);
    while (!has_closed) {
        error = attendance_add(world, group->ranks + group->answered, group->rank_count - group->answered);
        group->answered = group->rank_count;
        if (error || is_overdue(sitting))
            break;
        hear_group_until(group, next_look_ns(&sitting->pace));
        has_closed = !is_open(world);
    }
    /* Also if the roll seems closed, since that may have been a failed look. */
    enum verdict verdict = world->call ? withdraw(world, error) : VERDICT_STAY;
    if (group->answered == group->rank_count)
        return verdict;
    sign_outside(*world, group);
    return VERDICT_STAY;
}

/* Turns away the ranks that are still waiting, even if a process that another thread has forked holds the socket too.
 */
static void stop_listening(int listener) {
    shutdown(listener, SHUT_RDWR);
    for (int connection = 0; (connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
        close(connection);
    close(listener);
}

/* `listener` is -1 for a rank that speaks only for itself. */
static struct roll speak_for_host(struct sitting *sitting, int listener) {
    static struct group group;
    if (listener >= 0 && (fcntl(listener, F_SETFL, O_NONBLOCK) != 0 || listen(listener, MAX_GROUP) != 0)) {
        close(listener);
        listener = -1;
    }
    group.listener = listener;
    group.awaited[group.awaited_count++] = (struct pollfd){.fd = listener, .events = POLLIN};
    group.ranks[group.rank_count++] = sitting->rank;
    enum verdict verdict = speak(sitting, &group);
    struct roll roll = roll_with(sitting, verdict);
    for (int index = 0; index < group.connection_count; index++) {
        while (send(group.connections[index], &roll, sizeof roll, MSG_NOSIGNAL) < 0 &&
               (errno == EINTR || errno == ENOMEM || errno == ENOBUFS))
            nap(&sitting->pace);
        close(group.connections[index]);
    }
    if (listener >= 0)
        stop_listening(listener);
    return roll;
}

/* The other ranks */

/* It has no deadline of its own: once the speaker may have answered for it, only the speaker can withdraw that. */
static struct roll follow(const struct sitting *sitting, int connection) {
    struct roll roll;
    ssize_t got = TEMP_FAILURE_RETRY(send(connection, &sitting->rank, sizeof sitting->rank, MSG_NOSIGNAL));
    bool is_sent = got == sizeof sitting->rank;
    while (is_sent && (got = recv(connection, &roll, sizeof roll, 0)) < 0 && (errno == EINTR || errno == EAGAIN)) {
    }
    close(connection);
    return is_sent && got == sizeof roll ? roll : roll_with(sitting, VERDICT_STAY);
}

static struct roll answer(struct sitting *sitting, const char *topic) {
    for (;;) {
        int listener = node_socket_claim(topic);
        if (listener >= 0 || errno != EADDRINUSE)
            return speak_for_host(sitting, listener);
        int connection = node_socket_connect(topic, 1);
        if (connection >= 0)
            return follow(sitting, connection);
        /* Refused means that the speaker does not listen yet, or has just left. */
        if ((errno != ECONNREFUSED && errno != EINTR) || is_overdue(sitting))
            return speak_for_host(sitting, -1);
        nap(&sitting->pace);
    }
}

struct roll roll_call(struct world_name world, int rank, uint64_t patience_ns) {
    /* The more hosts there are, the less often each may trouble the file server. */
    struct pace pace = {monotonic_ns(), MS + world.size * US / 2, 20 * MS + world.size * US * 2, .divisor = 2};
    struct sitting sitting = {.world = world, .rank = rank, .pace = pace, .patience_ns = patience_ns};
    if (rank != 0)
        return answer(&sitting, mailbox(&world).text);
    enum verdict verdict = call(&sitting);
    return roll_with(&sitting, verdict);
}
