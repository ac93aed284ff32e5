/* Preloaded beside the interposer, it makes the roll call's folder misbehave for one rank, as a network's would.
 * FAULT names what goes wrong:
 *
 *   late         the rank comes FAULT_MS after the others
 *   slow-go      its rename to "go" takes FAULT_MS to reach the server
 *   lost-reply   each rename is done, and reports ENOENT as a repeated one does
 *   stale        the name "open" seems to be there for ever
 *   cut-off      every call fails once the rank has answered
 *   cut-off-go   every call fails once the rename to "go" is done, and so does that
 *   refuse       a file whose path has FAULT_NAME in it cannot be made
 *   timer        a signal interrupts the rank every 200 microseconds while it has the folder open
 *   none         it says when it opened and closed the folder, and how much CPU time it took meanwhile */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define MODE_AFTER(flags)                                                                                              \
    va_list arguments;                                                                                                 \
    va_start(arguments, flags);                                                                                        \
    int mode = va_arg(arguments, int);                                                                                 \
    va_end(arguments)

static int folder = -2;
static bool is_cut_off;
static double opened_s, cpu_before_s;

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Says so the first time, so that a test knows that its fault has struck. */
static bool strikes(const char *fault) {
    static bool has_struck;
    if (!getenv("FAULT") || strcmp(getenv("FAULT"), fault) != 0)
        return false;
    if (!has_struck)
        dprintf(STDERR_FILENO, "struck: %s\n", fault);
    return has_struck = true;
}

static int failure(int error) {
    errno = error;
    return -1;
}

static bool ends_in(const char *path, const char *name) {
    return strrchr(path, '/') && strcmp(strrchr(path, '/') + 1, name) == 0;
}

static void delay(void) {
    usleep(1000 * atoi(getenv("FAULT_MS")));
}

static void ignore(int signal) {
    (void)signal;
}

static void set_timer(int period_us) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, period_us}, {0, period_us}}, NULL);
}

int open(const char *path, int flags, ...) {
    MODE_AFTER(flags);
    const char *shared = getenv("TOPOMAP_ROLL_FOLDER");
    if (!shared || strcmp(path, shared) != 0)
        return REAL(open)(path, flags, mode);
    if (strikes("late"))
        delay();
    if (strikes("timer"))
        set_timer(200);
    opened_s = seconds(CLOCK_MONOTONIC);
    cpu_before_s = seconds(CLOCK_PROCESS_CPUTIME_ID);
    return folder = REAL(open)(path, flags, mode);
}

int close(int descriptor) {
    if (descriptor == folder) {
        folder = -2;
        if (getenv("FAULT") && strcmp(getenv("FAULT"), "timer") == 0)
            set_timer(0);
        if (strikes("none"))
            dprintf(STDERR_FILENO, "clocks: %f %f %f\n", opened_s, seconds(CLOCK_MONOTONIC),
                    seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_before_s);
    }
    return REAL(close)(descriptor);
}

int openat(int directory, const char *path, int flags, ...) {
    MODE_AFTER(flags);
    if (directory != folder)
        return REAL(openat)(directory, path, flags, mode);
    if (is_cut_off)
        return failure(EIO);
    if ((flags & O_CREAT) && getenv("FAULT_NAME") && strstr(path, getenv("FAULT_NAME")) && strikes("refuse"))
        return failure(ENOSPC);
    int opened = REAL(openat)(directory, path, flags, mode);
    is_cut_off = strstr(path, "/present/") && strikes("cut-off");
    return opened;
}

int fstatat(int directory, const char *path, struct stat *status, int flags) {
    if (directory == folder && is_cut_off)
        return failure(EIO);
    if (directory == folder && ends_in(path, "open") && strikes("stale"))
        return 0;
    return REAL(fstatat)(directory, path, status, flags);
}

int renameat(int directory, const char *from, int other_directory, const char *to) {
    if (directory != folder)
        return REAL(renameat)(directory, from, other_directory, to);
    if (is_cut_off)
        return failure(EIO);
    if (ends_in(to, "go") && strikes("slow-go"))
        delay();
    int result = REAL(renameat)(directory, from, other_directory, to);
    is_cut_off = ends_in(to, "go") && strikes("cut-off-go");
    return is_cut_off ? failure(EIO) : strikes("lost-reply") ? failure(ENOENT) : result;
}
