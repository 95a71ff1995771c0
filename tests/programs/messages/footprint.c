/* The shared memory that messages take: how much at most, and that it comes back. */
#include "scenario.h"
#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

/* The pages of the job's memory, which is the largest of this process's files that have no name. */
static long job_kib(void) {
    DIR *folder = opendir("/proc/self/fd");
    struct stat file, largest = {0};
    for (struct dirent *entry; (entry = readdir(folder));)
        if (!fstatat(dirfd(folder), entry->d_name, &file, 0) && S_ISREG(file.st_mode) && !file.st_nlink &&
            file.st_size > largest.st_size)
            largest = file;
    closedir(folder);
    CHECK(largest.st_blocks > 0);
    return largest.st_blocks / 2;
}

static atomic_int watching;
static long peak;

static void *watch(void *unused) {
    for (; watching; usleep(1000)) {
        long now = job_kib();
        if (now > peak) peak = now;
    }
    return unused;
}

/* Every rank sends `burst` messages to every other, `steps` times. Gives rank 0 the most KiB that this added. */
static long exchange(int bytes, int burst, int steps) {
    int count = burst * size;
    unsigned char *in = calloc(count, bytes), *out = filled(bytes, 1);
    MPI_Request *requests = calloc(2 * count, sizeof *requests);
    pthread_t watcher;
    MPI_Barrier(WORLD);
    long before = job_kib();
    watching = 1;
    if (rank == 0) CHECK(!pthread_create(&watcher, NULL, watch, NULL));
    for (int step = 0; step < steps; step++) {
        out[0] = rank + step;
        for (int i = 0; i < count; i++)
            MPI_Irecv(in + (size_t)i * bytes, bytes, MPI_BYTE, i / burst, step, WORLD, &requests[i]);
        for (int i = 0; i < count; i++)
            MPI_Isend(out, bytes, MPI_BYTE, (rank + i / burst) % size, step, WORLD, &requests[count + i]);
        MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < count; i++) {
            CHECK_EQ(in[(size_t)i * bytes], (unsigned char)(i / burst + step));
            CHECK(!memcmp(in + (size_t)i * bytes + 1, out + 1, bytes - 1));
        }
    }
    MPI_Barrier(WORLD);
    watching = 0;
    if (rank == 0) pthread_join(watcher, NULL);
    free(in), free(out), free(requests);
    return peak - before;
}

static void bounded(void) {
    CHECK(exchange(8000, 4, 2) <= size * (6L << 10));
    CHECK(exchange(100, 2, 1) <= size * (6L << 10));
    CHECK(exchange(40000, 1, 1) <= size * (6L << 10));
}

static void pairs(void) {
    exchange(8000, 4, 12);
    CHECK(job_kib() <= 32L * size * size);
}

/* All ranks test, with nothing to do, until the job is down to a few pages for each pair. */
static void await_release(long before) {
    int released = 0, flag;
    for (double limit = MPI_Wtime() + 60; !released; MPI_Bcast(&released, 1, MPI_INT, 0, WORLD)) {
        CHECK(MPI_Wtime() < limit);
        for (double end = MPI_Wtime() + 0.1; MPI_Wtime() < end;)
            MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &flag, MPI_STATUS_IGNORE);
        released = job_kib() - before <= 32L * size * size;
    }
}

static void idle(void) {
    for (int i = 0; i < 100; i++) MPI_Bcast(&(int){0}, 1, MPI_INT, 0, WORLD);
    MPI_Barrier(WORLD);
    long before = job_kib();
    for (int again = 0; again < 2; again++) {
        long grown = exchange(1500, 100, 10) + exchange(LARGE, 1, 20);
        CHECK(rank > 0 || grown > 256L * size);
        await_release(before);
    }
}

/* A count that ranks can watch from outside MPI. */
static atomic_int *shared_count(MPI_Win *window) {
    atomic_int *done;
    MPI_Win_allocate_shared(rank ? 0 : sizeof *done, 1, MPI_INFO_NULL, WORLD, &done, window);
    MPI_Win_shared_query(*window, 0, &(MPI_Aint){0}, &(int){0}, &done);
    if (rank == 0) *done = 0;
    MPI_Barrier(WORLD);
    return done;
}

/* The even ranks stay outside MPI until the odd ones have sent them all their messages, which takes more than the budget. */
static void late(void) {
    enum { BYTES = 8000, BURST = 12 };
    unsigned char *data = filled(BYTES, rank);
    MPI_Win window;
    atomic_int *done = shared_count(&window);
    long before = job_kib();
    if (rank % 2) {
        for (int i = 0; i < BURST * size / 2; i++) MPI_Send(data, BYTES, MPI_BYTE, i / BURST * 2, 0, WORLD);
        ++*done;
    } else {
        while (*done < size / 2) usleep(20000);
        for (int i = 0; i < BURST * size / 2; i++) expect_message(BYTES, i / BURST * 2 + 1, 0, WORLD, i / BURST * 2 + 1);
    }
    MPI_Barrier(WORLD);
    await_release(before);
    MPI_Win_free(&window);
    free(data);
}

/* Rank 0 uses up its budget on ranks that stay outside MPI, and must still reach every other. */
static void crowded_out(void) {
    enum { BYTES = 8000, BURST = 4 };
    unsigned char *data = filled(LARGE, 0);
    MPI_Win window;
    atomic_int *done = shared_count(&window);
    if (rank == 0) {
        for (int i = BURST; i < BURST * size; i++) MPI_Send(data, BYTES, MPI_BYTE, i / BURST, 0, WORLD);
        MPI_Send(data, LARGE, MPI_BYTE, size - 1, 1, WORLD);
        *done = 1;
    } else {
        while (rank < size - 1 && !*done) usleep(20000);
        for (int i = 0; i < BURST; i++) expect_message(BYTES, 0, 0, WORLD, 0);
        if (rank == size - 1) expect_message(LARGE, 0, 1, WORLD, 0);
    }
    MPI_Win_free(&window);
    free(data);
}

/* In a wide job too, a burst to one rank arrives while its sender is outside MPI. */
static void burst(void) {
    enum { BYTES = 8000, BURST = 20 };
    unsigned char *data = filled(BYTES, 0);
    MPI_Request requests[BURST];
    MPI_Win window;
    atomic_int *done = shared_count(&window);
    if (rank == 0) {
        for (int i = 0; i < BURST; i++) MPI_Isend(data, BYTES, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        for (++*done; *done < 2;) usleep(1000);
        MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    } else if (rank == 1) {
        while (!*done) usleep(1000);
        for (int i = 0; i < BURST; i++) expect_message(BYTES, 0, 0, WORLD, 0);
        ++*done;
    }
    MPI_Win_free(&window);
    free(data);
}

MAIN(MPI_THREAD_FUNNELED, SCENARIO(bounded), SCENARIO(pairs), SCENARIO(idle), SCENARIO(late), SCENARIO(crowded_out),
     SCENARIO(burst))
