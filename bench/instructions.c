/* Short calls between two ranks, for `bench/instructions`: PROGRAM CASE ROUNDS.
 * Rank 1 naps before each call that could wait. So it never spins, and its count of instructions repeats. */
#include <mpi.h>
#include <shmem.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CASE(name) if (!strcmp(argv[1], name)) for (int round = atoi(argv[2]); round > 0; round--)

static int rank;
static long in[128], out[128];

static void come_last(void) {
    if (rank == 1) usleep(300);
}

static void pingpong(int count) {
    if (rank == 0) MPI_Send(out, count, MPI_LONG, 1, 0, WORLD);
    come_last();
    MPI_Recv(in, count, MPI_LONG, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(out, count, MPI_LONG, 0, 0, WORLD);
}

static void exchange(void) {
    MPI_Request requests[2];
    MPI_Irecv(in, 1, MPI_LONG, !rank, 0, WORLD, &requests[0]);
    MPI_Isend(out, 1, MPI_LONG, !rank, 0, WORLD, &requests[1]);
    come_last();
    MPI_Status statuses[2];
    MPI_Waitall(2, requests, statuses);
}

static void openshmem(char **argv) {
    shmem_init();
    long *word = shmem_calloc(1, sizeof *word);
    if (shmem_my_pe() == 1) {
        CASE("shmem-put") shmem_long_p(word, round, 0), shmem_quiet();
        CASE("shmem-add") in[0] = shmem_long_atomic_fetch_add(word, 1, 0);
    }
    shmem_finalize();
}

static void one_sided(char **argv, MPI_Win window) {
    MPI_Win_lock_all(0, window);
    CASE("put") MPI_Put(out, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window), MPI_Win_flush(0, window);
    CASE("get") MPI_Get(in, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window), MPI_Win_flush(0, window);
    CASE("fetch-add") MPI_Fetch_and_op(out, in, MPI_LONG, 0, 0, MPI_SUM, window), MPI_Win_flush(0, window);
    MPI_Win_unlock_all(window);
    CASE("lock-put") {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Put(out, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
        MPI_Win_unlock(0, window);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    if (!strncmp(argv[1], "shmem", 5)) return openshmem(argv), 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    CASE("nap") come_last();
    CASE("pingpong-8") pingpong(1);
    CASE("pingpong-1k") pingpong(128);
    CASE("exchange") exchange();
    CASE("barrier") come_last(), MPI_Barrier(WORLD);
    CASE("bcast") come_last(), MPI_Bcast(in, 1, MPI_LONG, 0, WORLD);
    CASE("allreduce") come_last(), MPI_Allreduce(out, in, 1, MPI_LONG, MPI_SUM, WORLD);
    CASE("alltoall") come_last(), MPI_Alltoall(out, 1, MPI_LONG, in, 1, MPI_LONG, WORLD);

    MPI_Win window;
    void *base;
    MPI_Win_allocate(4096, 8, MPI_INFO_NULL, WORLD, &base, &window);
    if (rank == 1) one_sided(argv, window);
    CASE("fence") come_last(), MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
