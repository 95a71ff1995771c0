/* The shared memory that collectives keep. */
#include "messages/scenario.h"
#include <pthread.h>
#include <sys/stat.h>

enum { MIB = 1 << 20, COMMS = 48, THREADS = 3 };

/* The pages that the job's memory holds, once all ranks have come. */
static long shared_bytes(void) {
    long bytes = 0;
    MPI_Barrier(WORLD);
    for (int file = 0; file < 256; file++) {
        char path[32], name[32] = "";
        struct stat facts;
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
        if (readlink(path, name, sizeof name - 1) > 0 && !strncmp(name, "/memfd:rmpi ", 12) && !fstat(file, &facts))
            bytes = facts.st_blocks * 512;
    }
    CHECK(bytes > 0);
    MPI_Bcast(&bytes, 1, MPI_LONG, 0, WORLD);
    return bytes;
}

/* A late reader makes the root use all its banks. */
static void broadcast(MPI_Comm comm, int seed) {
    int root = seed % size;
    unsigned char *data = filled(MIB, rank == root ? seed : -1);
    if (rank != root) usleep(2000);
    MPI_Bcast(data, MIB, MPI_BYTE, root, comm);
    CHECK(holds(data, MIB, seed));
    free(data);
}

static void *use_all(void *argument) {
    MPI_Comm *comms = argument;
    for (int i = 0; i < COMMS; i++)
        for (int root = 0; root < size; root++) broadcast(comms[i], i * size + root);
    return NULL;
}

static void banks(void) {
    MPI_Comm comms[COMMS];
    for (int i = 0; i < COMMS; i++) MPI_Comm_dup(WORLD, &comms[i]);
    long before = shared_bytes();
    use_all(comms);
    long busy = shared_bytes() - before, idle = busy;
    CHECK(busy > 4L * MIB && busy < size * 18L * MIB);
    for (int k = 0; k < 600 && idle > size * 2L * MIB; k++) {
        if (k % size == rank) usleep(50000);
        idle = shared_bytes() - before;
    }
    CHECK(idle <= size * 2L * MIB);
    use_all(comms);
    for (int i = 0; i < COMMS; i++) MPI_Comm_free(&comms[i]);
    CHECK(shared_bytes() - before < size * 1L * MIB);
}

/* Each thread takes pages from communicators that the others are about to use. */
static void threads(void) {
    static MPI_Comm comms[THREADS][COMMS];
    pthread_t workers[THREADS];
    for (int i = 0; i < THREADS * COMMS; i++) MPI_Comm_dup(WORLD, &comms[i % THREADS][i / THREADS]);
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&workers[i], NULL, use_all, comms[i]));
    for (int i = 0; i < THREADS; i++) pthread_join(workers[i], NULL);
    CHECK(shared_bytes() < size * 24L * MIB);
}

/* Each rank has a block only for the next, so no other pair needs a channel. */
static void sparse(void) {
    int *sent = calloc(size, sizeof(int)), *room = calloc(size, sizeof(int)), *starts = calloc(size, sizeof(int)), got;
    sent[(rank + 1) % size] = room[(rank + size - 1) % size] = 1;
    long before = shared_bytes();
    MPI_Alltoallv(&rank, sent, starts, MPI_INT, &got, room, starts, MPI_INT, WORLD);
    CHECK_EQ(got, (rank + size - 1) % size);
    CHECK(shared_bytes() - before < size * 64L * 1024);
    free(sent), free(room), free(starts);
}

MAIN(strcmp(argv[1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, SCENARIO(banks), SCENARIO(threads),
     SCENARIO(sparse))
