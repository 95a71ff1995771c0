/* What a rank and the child that it forks share, in the scenario that the argument names. */
#define _GNU_SOURCE
#include "check.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static int rank, size;

static int holds(const volatile char *block, long len, char value) {
    for (long at = 0; at < len; at++)
        if (block[at] != value) return 0;
    return 1;
}

static char *filled(long len, char value) {
    char *block;
    MPI_Alloc_mem(len, MPI_INFO_NULL, &block);
    return memset(block, value, len);
}

static void await(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK_EQ(status, 0);
}

static void snapshot(void) {
    for (long len = 24; len < 8 << 20; len *= 20) {
        char *block = filled(len, 1), *freed = filled(len, 5), *allocated, byte = 4;
        MPI_Win created, win;
        int gate[2];
        MPI_Win_create(block, len, 1, MPI_INFO_NULL, WORLD, &created);
        MPI_Win_allocate(len, 1, MPI_INFO_NULL, WORLD, &allocated, &win);
        CHECK(!pipe(gate));
        pid_t child = fork();
        if (!child) {
            CHECK(read(gate[0], &byte, 1) == 1 && holds(block, len, 1) && holds(freed, len, 5));
            memset(block, 3, len), *allocated = 9;
            pid_t grandchild = fork();
            if (!grandchild) _exit(!holds(block, len, 3));
            await(grandchild);
            char *own = filled(len, 6);
            CHECK(!MPI_Free_mem(block) && holds(own, len, 6) && !MPI_Free_mem(own));
            exit(0);
        }
        memset(block, 2, len), MPI_Free_mem(freed), freed = filled(len, 7);
        CHECK(write(gate[1], "", 1) == 1), await(child);
        CHECK(holds(block, len, 2) && holds(freed, len, 7) && *allocated == 9);
        MPI_Win_fence(0, created);
        MPI_Put(&byte, 1, MPI_CHAR, (rank + 1) % size, len - 1, 1, MPI_CHAR, created);
        MPI_Win_fence(0, created), CHECK_EQ(block[len - 1], 4);
        MPI_Win_free(&created), MPI_Win_free(&win), MPI_Free_mem(block), MPI_Free_mem(freed);
    }
}

/* The last rank's child goes on storing into a window that has been freed, while all ranks make the next. */
static void outlives(long len, int is_shared) {
    char *old, *new, byte;
    MPI_Win win;
    int gate[2];
    pid_t child = 1;
    (is_shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(len, 1, MPI_INFO_NULL, WORLD, &old, &win);
    memset(old, 1, len), CHECK(!pipe(gate));
    if (rank == size - 1 && !(child = fork())) {
        dup2(gate[0], 0);
        for (int descriptor = 3; descriptor < 256; descriptor++) close(descriptor);
        CHECK(read(0, &byte, 1) == 1 && holds(old, len, 1));
        memset(old, 9, len), _exit(0);
    }
    MPI_Win_free(&win), MPI_Barrier(WORLD);
    char *block = filled(len, 5);
    (is_shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(len, 1, MPI_INFO_NULL, WORLD, &new, &win);
    memset(new, 6, len), MPI_Barrier(WORLD);
    if (rank == size - 1) CHECK(write(gate[1], "", 1) == 1), await(child);
    MPI_Barrier(WORLD), CHECK(holds(block, len, 5) && holds(new, len, 6));
    MPI_Win_free(&win), MPI_Free_mem(block);
}

static long resident_mib(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%*d %ld", &pages) == 1), fclose(file);
    return pages * getpagesize() >> 20;
}

static void freed_windows(void) {
    /* The larger is too long for the heap to keep. */
    for (int is_shared = 0; is_shared < 2; is_shared++) outlives(1000, is_shared), outlives(33 << 20, is_shared);
    /* The children have gone, and so has their memory. */
    CHECK(resident_mib() < 32);
}

/* There are more blocks than a process may have mappings. Then every other one is freed. */
static void many_blocks(void) {
    enum { COUNT = 80000 };
    static char *blocks[COUNT];
    for (int n = 0; n < COUNT; n++) {
        MPI_Alloc_mem(260 << 10, MPI_INFO_NULL, blocks + n);
        if (n % 64 == 0) *blocks[n] = 1;
    }
    pid_t child = fork();
    if (!child) {
        for (int n = 0; n < COUNT; n += 32) CHECK_EQ((*blocks[n])++, n % 64 == 0);
        _exit(0);
    }
    await(child);
    for (int n = 0; n < COUNT; n += 64) CHECK_EQ(*blocks[n], 1);
    for (int n = 0; n < COUNT; n += 2) MPI_Free_mem(blocks[n]);
    if (!(child = fork())) execlp("true", "true", NULL), _exit(1);
    await(child);
}

static long peak_mib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss >> 10;
}

static void cost(void) {
    char *sparse;
    MPI_Alloc_mem(1 << 30, MPI_INFO_NULL, &sparse);
    for (long at = 0; at < 1 << 30; at += 4 << 20) sparse[at] = 1;
    pid_t child = fork();
    if (!child) _exit(sparse[400 << 20] != 1 || sparse[401 << 20] != 0);
    await(child), CHECK(peak_mib() < 64);
    filled(128 << 20, 1);
    CHECK(!system("exit 0") && peak_mib() < 192);
}

/* The control group has 256 MiB. */
static void no_room(void) {
    char *block = filled(150 << 20, 1);
    int status;
    pid_t child = fork();
    if (!child) execlp("true", "true", NULL), _exit(1);
    await(child), CHECK(peak_mib() < 200);
    if (!(child = fork())) setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), *block = 2, _exit(0);
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && *block == 1);
}

static MPI_Comm comm;
static MPI_Win window;
static MPI_File file;
static MPI_Session session;
static char *buffer;

static void clean_up(void) {
    int is_over;
    MPI_File_close(&file), MPI_Win_free(&window), MPI_Comm_free(&comm), MPI_Free_mem(buffer);
    MPI_Session_finalize(&session), MPI_Finalize(), MPI_Finalized(&is_over);
    if (!is_over || file != MPI_FILE_NULL || window != MPI_WIN_NULL || comm != MPI_COMM_NULL) _exit(2);
}

static void exit_handlers(void) {
    int *cell, sum;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session), MPI_Comm_dup(WORLD, &comm);
    MPI_Win_allocate(1 << 20, sizeof *cell, MPI_INFO_NULL, comm, &cell, &window);
    CHECK(!MPI_File_open(comm, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    buffer = filled(1 << 20, 8), *cell = 77, atexit(clean_up);
    for (int round = 0; round < 20; round++) {
        if (round % size == rank) {
            pid_t child = fork();
            if (!child) MPI_Comm_rank(comm, &sum), exit(sum != rank);
            await(child);
        }
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, comm), CHECK_EQ(sum, round * size);
        MPI_Win_fence(0, window), MPI_Get(&sum, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
        MPI_Win_fence(0, window), CHECK(sum == 77 && holds(buffer, 1 << 20, 8));
    }
    exit(0);
}

static atomic_int stop;

static void *allocate(void *unused) {
    while (!stop) MPI_Free_mem(filled(300 << 10, 1));
    return unused;
}

static void threads(void) {
    pthread_t thread;
    char *block = filled(100, 1);
    CHECK(!pthread_create(&thread, NULL, allocate, NULL));
    for (int round = 0; round < 30; round++) {
        pid_t child = fork();
        if (!child) _exit(!holds(block, 100, 1) || MPI_Free_mem(block) || MPI_Free_mem(filled(100, 2)));
        await(child);
    }
    stop = 1;
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    int level;
    CHECK(argc == 2);
    MPI_Init_thread(NULL, NULL, strcmp(argv[1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    if (!strcmp(argv[1], "snapshot")) snapshot();
    else if (!strcmp(argv[1], "freed_windows")) freed_windows();
    else if (!strcmp(argv[1], "many_blocks")) many_blocks();
    else if (!strcmp(argv[1], "cost")) cost();
    else if (!strcmp(argv[1], "no_room")) no_room();
    else if (!strcmp(argv[1], "threads")) threads();
    else if (!strcmp(argv[1], "exit_handlers")) exit_handlers();
    else CHECK(!strcmp(argv[1], "closed"));
    char *block = filled(100, 1);
    MPI_Finalize();
    if (!strcmp(argv[1], "closed")) {
        for (int descriptor = 3; descriptor < 256; descriptor++) close(descriptor);
        pid_t child = fork();
        if (!child) _exit(!holds(block, 100, 1));
        await(child);
    }
    return 0;
}
