/* A second thread comes for the tracer's lock while the first, which owns it, holds it.
 * Prints what the second thread finds, and then the total that both count up. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "mpi/tracer/lock.c"

enum { ROUNDS = 100000 };

static int total;

static void count(void) {
    for (int round = 0; round < ROUNDS; round++) {
        recorder_lock();
        total++;
        recorder_unlock();
    }
}

static bool first_has_finished;

static void *share(void *unused) {
    recorder_lock();
    printf("%s\n", first_has_finished ? "waited" : "broke in");
    recorder_unlock();
    count();
    return unused;
}

int main(void) {
    pthread_t second;
    recorder_lock();
    pthread_create(&second, NULL, share, NULL);
    while (!tracer_lock.is_shared)
        usleep(1000);
    usleep(50000);
    first_has_finished = true;
    recorder_unlock();
    count();
    pthread_join(second, NULL);
    printf("%d\n", total);
    return 0;
}
