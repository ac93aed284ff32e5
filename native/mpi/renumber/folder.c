#include "mpi/renumber/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PRIVATE_FILE = 0600, PRIVATE_DIRECTORY = 0700 };

/* An objection may be reported by any thread, while another has the folder open. */
static _Thread_local int folder = -1;

static int error_of(long result) {
    return result < 0 ? errno : 0;
}

static int open_inside(const struct path *path, int flags) {
    return (int)TEMP_FAILURE_RETRY(openat(folder, path->text, flags | O_CLOEXEC | O_NOFOLLOW, PRIVATE_FILE));
}

int folder_open(const char *path) {
    folder = (int)TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder < 0)
        return errno;
    struct stat status;
    if (fstat(folder, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)))
        return 0;
    folder_close();
    return EPERM;
}

void folder_close(void) {
    if (folder >= 0)
        close(folder);
    folder = -1;
}

struct path path_of(const char *format, ...) {
    struct path path;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

int folder_make(struct path path) {
    return error_of(TEMP_FAILURE_RETRY(mkdirat(folder, path.text, PRIVATE_DIRECTORY)));
}

int folder_rename(struct path from, struct path to) {
    return error_of(TEMP_FAILURE_RETRY(renameat(folder, from.text, folder, to.text)));
}

int folder_remove(struct path path) {
    return error_of(TEMP_FAILURE_RETRY(unlinkat(folder, path.text, 0)));
}

static int write_all(int file, const char *bytes, size_t size) {
    /* A write past this limit would raise SIGXFSZ, and so end the rank. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return EFBIG;
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(file, bytes + done, size - done));
        if (written <= 0)
            return written ? errno : EIO;
        done += written;
    }
    return 0;
}

int folder_write(struct path path, int flags, const void *bytes, size_t size) {
    int file = open_inside(&path, O_WRONLY | O_CREAT | flags);
    if (file < 0)
        return errno;
    int error = write_all(file, bytes, size);
    int closing_error = error_of(close(file));
    return error ? error : closing_error;
}

static ptrdiff_t read_and_close(int file, size_t offset, char *bytes, size_t size) {
    if (file < 0)
        return -1;
    size_t done = 0;
    ssize_t got = 1;
    while (done < size && got > 0) {
        got = TEMP_FAILURE_RETRY(pread(file, bytes + done, size - done, (off_t)(offset + done)));
        done += got > 0 ? got : 0;
    }
    close(file);
    return got < 0 ? -1 : (ptrdiff_t)done;
}

ptrdiff_t folder_read(struct path path, size_t offset, void *bytes, size_t size) {
    return read_and_close(open_inside(&path, O_RDONLY), offset, bytes, size);
}

ptrdiff_t folder_read_mailbox(struct path path, void *bytes, size_t size) {
    return read_and_close(open_inside(&path, O_RDONLY | O_CREAT), 0, bytes, size);
}

bool folder_has(struct path path) {
    struct stat status;
    return TEMP_FAILURE_RETRY(fstatat(folder, path.text, &status, AT_SYMLINK_NOFOLLOW)) == 0;
}

void folder_refresh(struct path directory) {
    int opened = open_inside(&directory, O_RDONLY | O_DIRECTORY);
    if (opened >= 0)
        close(opened);
}

void folder_touch(struct path directory) {
    utimensat(folder, directory.text, NULL, 0);
}

int folder_list(struct path directory, void (*visit)(const char *name, void *data), void *data) {
    int opened = open_inside(&directory, O_RDONLY | O_DIRECTORY);
    if (opened < 0)
        return errno;
    DIR *entries = fdopendir(opened);
    if (!entries) {
        close(opened);
        return ENOMEM;
    }
    for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries))
        if (entry->d_name[0] != '.')
            visit(entry->d_name, data);
    closedir(entries);
    return 0;
}

bool folder_refused(int error) {
    return error == EROFS || error == ENOSPC || error == EDQUOT || error == EACCES || error == EPERM ||
           error == EMFILE || error == ENFILE;
}

struct path world_path(const struct world_name *world, const char *entry) {
    return path_of("worlds/%d-%016" PRIx64 "-%016" PRIx64 "%s%s", world->size, world->identity, world->call,
                   entry[0] ? "/" : "", entry);
}

void world_explain(const struct world_name *world, const char *format, ...) {
    char sentence[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    folder_write(world_path(world, "why"), O_TRUNC, sentence, strlen(sentence));
}
