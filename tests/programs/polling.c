/* Two ranks that wait for each other in loops of their own, on one CPU although the job was given two.
 * Each turn must take few calls: one that kept the CPU would make some hundred thousand in its time slice. */
#define _GNU_SOURCE
#include <sched.h>
#include <shmem.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { TURNS = 200, MOST_CALLS = 10000 };

static int rank;
static long flag, *shared;
static MPI_Win window;
static MPI_Request request;

static void send(long turn) { MPI_Send(&turn, 1, MPI_LONG, !rank, 0, WORLD); }

static int probe(long turn) {
    int found;
    MPI_Iprobe(!rank, 0, WORLD, &found, MPI_STATUS_IGNORE);
    if (found) MPI_Recv(&turn, 1, MPI_LONG, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    return found;
}

static int test(long turn) {
    static long got;
    int done;
    if (request == MPI_REQUEST_NULL) MPI_Irecv(&got, 1, MPI_LONG, !rank, 0, WORLD, &request);
    MPI_Testall(1, &request, &done, MPI_STATUSES_IGNORE);
    return done && got == turn;
}

static void put(long turn) {
    MPI_Accumulate(&turn, 1, MPI_LONG, !rank, 0, 1, MPI_LONG, MPI_REPLACE, window);
    MPI_Win_flush(!rank, window);
}

static int synchronize(long turn) { return MPI_Win_sync(window), *(volatile long *)shared == turn; }

static void set(long turn) { shmem_long_atomic_set(&flag, turn, !rank); }
static int fetch(long turn) { return shmem_long_atomic_fetch(&flag, rank) == turn; }
static int get(long turn) { return shmem_long_g(&flag, rank) == turn; }
static int test_word(long turn) { return shmem_long_test(&flag, SHMEM_CMP_EQ, turn); }

static void take_turns(void (*give)(long), int (*has_come)(long)) {
    static long turn;
    int slow = 0;
    for (int round = 0; round < TURNS; round++) {
        long calls = 0;
        if (++turn % 2 == rank) give(turn);
        else while (!has_come(turn)) calls++;
        slow += calls > MOST_CALLS;
    }
    CHECK(slow < TURNS / 4);
}

int main(int argc, char **argv) {
    cpu_set_t one;
    int cpu = sched_getcpu();
    MPI_Init(&argc, &argv), shmem_init();
    MPI_Comm_rank(WORLD, &rank);
    MPI_Bcast(&cpu, 1, MPI_INT, 0, WORLD);
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    CHECK(!sched_setaffinity(0, sizeof one, &one));
    MPI_Win_allocate(sizeof *shared, 1, MPI_INFO_NULL, WORLD, &shared, &window);
    MPI_Win_lock_all(0, window);
    request = MPI_REQUEST_NULL;
    take_turns(send, probe), take_turns(send, test), take_turns(put, synchronize);
    take_turns(set, fetch), take_turns(set, get), take_turns(set, test_word);
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
    shmem_finalize();
    return MPI_Finalize();
}
