/* Memory under limits: of the file's size, of mappings, and of a control group. The argument names a scenario. */
#define _GNU_SOURCE
#include "messages/scenario.h"
#include <errno.h>

#define NEXT ((rank + 1) % size)
#define PREVIOUS ((rank + size - 1) % size)

enum { KIB = 1 << 10, MIB = 1 << 20 };

/* Makes a window, finds zeroes at both ends, and has a neighbor write them. */
static MPI_Win used_window(MPI_Aint bytes, int stamp) {
    MPI_Win win;
    int *cells, last = bytes / sizeof(int) - 1;
    MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, WORLD, &cells, &win);
    CHECK(cells[0] == 0 && cells[last] == 0);
    MPI_Win_fence(0, win);
    MPI_Put(&stamp, 1, MPI_INT, NEXT, 0, 1, MPI_INT, win);
    MPI_Put(&stamp, 1, MPI_INT, NEXT, last, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK(cells[0] == stamp && cells[last] == stamp);
    return win;
}

/* Sizes change, so a peer's old mapping of an offset is too short. Then one rank needs what all have freed. */
static void windows(void) {
    for (int step = 1; step <= 300; step++) {
        MPI_Win win = used_window((300 + step * 37 % 8 * 100 + step % 3 / 2 * 8000) * KIB, step);
        MPI_Win_free(&win);
    }
    for (int owner = 0; owner < size; owner++) {
        void *blocks[100];
        for (int i = 0; i < 100 && rank != owner; i++) MPI_Alloc_mem(MIB / 2, MPI_INFO_NULL, &blocks[i]);
        for (int i = 0; i < 100 && rank != owner; i++) MPI_Free_mem(blocks[i * 7 % 100]);
        MPI_Barrier(WORLD);
        if (rank == owner) MPI_Alloc_mem(190 * MIB, MPI_INFO_NULL, blocks), MPI_Free_mem(blocks[0]);
        MPI_Barrier(WORLD);
    }
}

/* Enough for a communicator to take a board. */
static void collectives(MPI_Comm comm) {
    int ranks, sum, one = 1;
    MPI_Comm_size(comm, &ranks);
    for (int i = 0; i < 40; i++) {
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
        CHECK_EQ(sum, ranks);
    }
}

/* Fails if the job has lost much of a file of 256 MiB. */
static void expect_room(void) {
    void *block;
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Alloc_mem(230 * MIB, MPI_INFO_NULL, &block), MPI_Free_mem(block);
}

static void communicators(void) {
    for (int step = 0; step < 200; step++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        collectives(comm);
        MPI_Comm_free(&comm);
    }
    expect_room();
}

static void files(void) {
    MPI_File file;
    for (int step = 0; step < 7000; step++)
        CHECK_FAILS(MPI_File_open(WORLD, "/proc/self/none", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE);
    expect_room();
}

/* Each child has channels and a board in its parent's memory, and ends without freeing anything. */
static void spawns(void) {
    static char data[8 * KIB];
    char *arguments[] = {"spawns", NULL};
    MPI_Comm other, all;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Intercomm_merge(other, 1, &all);
        for (int i = 0; i < 100; i++) MPI_Send(data, sizeof data, MPI_BYTE, 0, 0, all);
        collectives(all);
        return;
    }
    for (int step = 0; step < 40; step++) {
        MPI_Comm_spawn(program_invocation_name, arguments, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
        MPI_Intercomm_merge(other, 0, &all);
        for (int i = 0; i < 100; i++) MPI_Recv(data, sizeof data, MPI_BYTE, 1, 0, all, MPI_STATUS_IGNORE);
        collectives(all);
        MPI_Comm_free(&all);
        MPI_Comm_free(&other);
    }
    expect_room();
}

static int mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int lines = 0;
    for (int byte; (byte = getc(maps)) != EOF;) lines += byte == '\n';
    fclose(maps);
    return lines;
}

/* More blocks than the kernel allows mappings, all attached to a window, through which a neighbor writes some. */
static void many_blocks(void) {
    enum { BLOCKS = 70000, WRITTEN = 12000, ALIGNMENT = 64 * KIB };
    static int *blocks[BLOCKS];
    static MPI_Aint addresses[WRITTEN];
    MPI_Info aligned;
    MPI_Win win;
    MPI_Info_create(&aligned);
    MPI_Info_set(aligned, "mpi_minimum_memory_alignment", "65536");
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    for (int i = 0; i < BLOCKS; i++) {
        MPI_Alloc_mem(i % 2 ? 8 : 260 * KIB, i % 2 ? aligned : MPI_INFO_NULL, &blocks[i]);
        CHECK(i % 2 == 0 || (uintptr_t)blocks[i] % ALIGNMENT == 0);
    }
    for (int i = 0; i < WRITTEN; i++) {
        MPI_Win_attach(win, blocks[5 * i], sizeof(int));
        MPI_Get_address(blocks[5 * i], &addresses[i]);
    }
    MPI_Sendrecv_replace(addresses, WRITTEN, MPI_AINT, PREVIOUS, 0, NEXT, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_fence(0, win);
    for (int i = 0; i < WRITTEN; i++) MPI_Put(&i, 1, MPI_INT, NEXT, addresses[i], 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < WRITTEN; i++) CHECK_EQ(*blocks[5 * i], i);
    MPI_Win last = used_window(MIB, 1);
    CHECK(mappings() < 30000);
    MPI_Win_free(&last);
    MPI_Win_free(&win);
    for (int i = 0; i < BLOCKS; i++) MPI_Free_mem(blocks[i]);
    CHECK(mappings() < 2000);
}

/* Four ranks in a control group of 256 MiB, of which 20 are in use. */
static void control_group(void) {
    static void *blocks[1000];
    MPI_Win first, second;
    char *base;
    return_errors();
    for (int shared = 0; shared < 2; shared++) {
        __typeof__(MPI_Win_allocate) *allocate = shared ? MPI_Win_allocate_shared : MPI_Win_allocate;
        CHECK_FAILS(allocate(60 * MIB, 1, MPI_INFO_NULL, WORLD, &base, &first), MPI_ERR_NO_MEM);
        CHECK_EQ(allocate(35 * MIB, 1, MPI_INFO_NULL, WORLD, &base, &first), MPI_SUCCESS);
        CHECK_FAILS(allocate(35 * MIB, 1, MPI_INFO_NULL, WORLD, &base, &second), MPI_ERR_NO_MEM);
        CHECK_FAILS(MPI_Alloc_mem(120 * MIB, MPI_INFO_NULL, &base), MPI_ERR_NO_MEM);
        MPI_Win_free(&first);
        /* Each rank needs the room that another is still giving back. */
        for (int owner = 0; owner < size; owner++) {
            MPI_Aint bytes = rank == owner ? 160 * MIB : 0;
            CHECK_EQ(allocate(bytes, 1, MPI_INFO_NULL, WORLD, &base, &first), MPI_SUCCESS);
            memset(base, 1, bytes);
            MPI_Win_free(&first);
        }
        MPI_Barrier(WORLD);
    }
    /* Small blocks count only when they are touched. */
    for (int i = 0; i < LENGTH(blocks); i++) CHECK_EQ(MPI_Alloc_mem(300 * KIB, MPI_INFO_NULL, &blocks[i]), MPI_SUCCESS);
}

static void sparse(void) {
    MPI_Win win = used_window(300 * MIB, 1);
    MPI_Win_free(&win);
}

static long resident_mib(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%*d %ld", &pages) == 1), fclose(file);
    return pages * getpagesize() >> 20;
}

/* Windows and blocks take the same pages in turn, which go back once the rank has been idle. */
static void churn(void) {
    enum { LEN = 8 << 20 };
    char *bytes;
    MPI_Win win;
    for (int round = 0; round < 100; round++) {
        MPI_Alloc_mem(LEN, MPI_INFO_NULL, &bytes), memset(bytes, 1, LEN), MPI_Free_mem(bytes);
        MPI_Win_allocate(LEN, 1, MPI_INFO_NULL, WORLD, &bytes, &win);
        CHECK(bytes[0] == 0 && !memcmp(bytes, bytes + 1, LEN - 1));
        MPI_Win_free(&win);
    }
    long before = resident_mib();
    for (int found; before - resident_mib() < 6;)
        for (int test = 0; test < 100; test++) MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE), usleep(100);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(churn), SCENARIO(windows), SCENARIO(communicators), SCENARIO(files), SCENARIO(spawns),
     SCENARIO(many_blocks), SCENARIO(control_group), SCENARIO(sparse))
