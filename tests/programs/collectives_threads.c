/* Threads that start collectives on one communicator at once. The standard forbids that, since their order is then
   unknown. These calls are all alike, so any order gives the same results, unless two take the same place in it. */
#include "messages/scenario.h"
#include <pthread.h>

enum { THREADS = 3, CALLS = 2000 };

static void *sum_often(void *unused) {
    for (int call = 0; call < CALLS; call++) {
        int sum = 0;
        MPI_Allreduce(&size, &sum, 1, MPI_INT, MPI_SUM, WORLD);
        CHECK_EQ(sum, size * size);
    }
    return unused;
}

static void race(void) {
    pthread_t workers[THREADS];
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&workers[i], NULL, sum_often, NULL));
    for (int i = 0; i < THREADS; i++) pthread_join(workers[i], NULL);
}

MAIN(MPI_THREAD_MULTIPLE, SCENARIO(race))
