/* The input is what ranks tell a collector: steps of two bytes, a zero byte, and then the record that they hand over.
 * A step's first byte chooses the rank and how it speaks, and its second is the request. */
#define main collector_main
#include "mpi/collector/main.c"
#undef main

#include <assert.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "target.h"

enum { RANKS = 4, WITH_RECORD = 4, CUT_SHORT = 8, HANGS_UP = 16, MAX_STEPS = 16 };

static char trace_folder[] = "/tmp/topomap-fuzz-XXXXXX", nodes[sizeof trace_folder + sizeof "/nodes"];

/* The build renames fsync to this. */
int fsync(int descriptor) {
    return 0;
}

static void remove_folders(void) {
    rmdir(nodes);
    rmdir(trace_folder);
}

static void make_folders(void) {
    folder = mkdtemp(trace_folder);
    snprintf(nodes, sizeof nodes, "%s/nodes", trace_folder);
    assert(folder && mkdir(nodes, 0700) == 0);
    atexit(remove_folders);
}

static void speak(int connection, char request, int record) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof record)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&request, 1}, .msg_iovlen = 1};
    if (record >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        *(struct cmsghdr *)control =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof record), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA((struct cmsghdr *)control), &record, sizeof record);
    }
    assert(sendmsg(connection, &message, 0) == 1);
}

static int record_of(const uint8_t *data, size_t size) {
    int record = memfd_create("record", 0);
    assert(write(record, data, size) == (ssize_t)size);
    return record;
}

/* A file that is left is whole: as long as its headers say. */
static void check_and_remove(const char *path) {
    assert(strstr(path, ".node"));
    FILE *file = fopen(path, "rb");
    struct node_header node;
    assert(fread(&node, sizeof node, 1, file) == 1 && node.processes > 0);
    uint64_t cells = 0;
    for (struct process_header process; node.processes--; cells += process.cells)
        assert(fread(&process, sizeof process, 1, file) == 1);
    struct stat status;
    assert(stat(path, &status) == 0 && (uint64_t)(status.st_size - ftell(file)) == cells * sizeof(struct cell));
    fclose(file);
    unlink(path);
}

static void check_files(void) {
    char pattern[sizeof nodes + 2];
    snprintf(pattern, sizeof pattern, "%s/*", nodes);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        check_and_remove(found.gl_pathv[i]);
    globfree(&found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!folder)
        make_folders();
    size_t step_bytes = strnlen((const char *)data, size);
    size_t skipped = step_bytes + (step_bytes < size);
    int records[2] = {record_of(data + skipped, size - skipped), record_of(data + skipped, (size - skipped) / 2)};
    int ranks[RANKS];
    is_saved_for_good = has_seen_death = false;
    for (member_count = 0; member_count < RANKS; member_count++) {
        int ends[2];
        assert(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
        ranks[member_count] = ends[0];
        members[member_count] = (struct member){.connection = ends[1], .record = -1};
    }
    for (size_t at = 0; at + 1 < step_bytes && at < 2 * MAX_STEPS; at += 2) {
        int how = data[at], rank = how % RANKS;
        if (!is_connected(&members[rank]))
            continue;
        if (how & HANGS_UP)
            shutdown(ranks[rank], SHUT_RDWR);
        else
            speak(ranks[rank], (char)data[at + 1], how & WITH_RECORD ? records[!!(how & CUT_SHORT)] : -1);
        serve(&members[rank]);
    }
    save();
    check_files();
    for (int rank = 0; rank < RANKS; rank++) {
        close(ranks[rank]);
        close(members[rank].connection);
        close(members[rank].record);
    }
    close(records[0]);
    close(records[1]);
    return 0;
}
