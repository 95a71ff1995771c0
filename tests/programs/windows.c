/* One-sided communication. The argument names a scenario, and most run on every kind of memory. */
#define _GNU_SOURCE
#include "messages/scenario.h"
#include <dirent.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#undef WORLD
static MPI_Comm WORLD = MPI_COMM_WORLD;

enum kind { SHARED, ALLOCATED, CREATED, CREATED_ON_ALLOC_MEM, DYNAMIC, DYNAMIC_ON_ALLOC_MEM, KINDS };

/* Displacements are in bytes. That of a rank's first is `starts[rank]`. */
typedef struct {
    enum kind kind;
    MPI_Win win;
    void *base;
    MPI_Aint starts[64];
} Window;

static Window open_window(enum kind kind, MPI_Aint bytes) {
    Window w = {.kind = kind};
    if (kind == CREATED || kind == DYNAMIC) w.base = malloc(bytes);
    if (kind == CREATED_ON_ALLOC_MEM || kind == DYNAMIC_ON_ALLOC_MEM) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &w.base);
    if (kind == ALLOCATED) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &w.base, &w.win);
    else if (kind == SHARED) MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, WORLD, &w.base, &w.win);
    else if (kind < DYNAMIC) MPI_Win_create(w.base, bytes, 1, MPI_INFO_NULL, WORLD, &w.win);
    else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &w.win);
        MPI_Win_attach(w.win, w.base, bytes);
        MPI_Get_address(w.base, &w.starts[rank]);
    }
    memset(w.base, 0, bytes);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, w.starts, 1, MPI_AINT, WORLD);
    return w;
}

static void close_window(Window *w) {
    CHECK_EQ(MPI_Win_free(&w->win), MPI_SUCCESS);
    CHECK(w->win == MPI_WIN_NULL);
    if (w->kind == CREATED || w->kind == DYNAMIC) free(w->base);
    if (w->kind == CREATED_ON_ALLOC_MEM || w->kind == DYNAMIC_ON_ALLOC_MEM) MPI_Free_mem(w->base);
}

/* Set by the scenarios for several nodes, which cannot have a shared window. */
static int spans_nodes;

#define ON_EVERY_KIND(w, bytes)                                                                                      \
    for (Window w = {.kind = spans_nodes ? ALLOCATED : SHARED}; w.kind < KINDS && (w = open_window(w.kind, bytes), 1); \
         close_window(&w), w.kind++)

#define NEXT ((rank + 1) % size)
#define PREVIOUS ((rank + size - 1) % size)

static MPI_Datatype strided(int count, int stride, MPI_Datatype element) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, stride, element, &type);
    MPI_Type_commit(&type);
    return type;
}

static MPI_Group group_of(int member) {
    MPI_Group world, group;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}

static MPI_Info hint(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

/* A number from a file of /proc. */
static long figure(const char *path, const char *label, int radix) {
    char line[256];
    long found = -1;
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        if (!strncmp(line, label, strlen(label))) found = strtoul(line + strlen(label), NULL, radix);
    CHECK(file && !fclose(file));
    return found;
}

/* These three are exact, and in KiB. The kernel only estimates a resident size, which also counts code. */
static long mapped_memory(void) { return figure("/proc/self/status", "VmSize:", 10); }

static long private_memory(void) { return figure("/proc/self/smaps_rollup", "Anonymous:", 10); }

/* All pages of the job's memfd, whoever maps them. */
static long shared_memory(void) {
    char path[32];
    struct stat file;
    for (int fd = 0;; fd++) {
        char name[32] = "";
        CHECK(fd < 1024);
        sprintf(path, "/proc/self/fd/%d", fd);
        if (readlink(path, name, sizeof name - 1) > 0 && !strcmp(name, "/memfd:rmpi (deleted)") && !fstat(fd, &file))
            return file.st_blocks / 2;
    }
}

static void transfers(void) {
    const int sizes[] = {1, 24, 25, 2047, 2048, 32728, 32729, 65520, 65521, 200001}, most = 200001;
    unsigned char *data = filled(most, rank), *back = malloc(most);
    ON_EVERY_KIND(w, most + 4) {
        for (int i = 0; i < LENGTH(sizes); i++) {
            unsigned char *mine = w.base;
            MPI_Win_fence(0, w.win);
            MPI_Put(data, sizes[i], MPI_BYTE, NEXT, w.starts[NEXT] + 3, sizes[i], MPI_BYTE, w.win);
            MPI_Win_fence(0, w.win);
            CHECK(holds(mine + 3, sizes[i], PREVIOUS) && !mine[2] && !mine[3 + sizes[i]]);
            memset(back, 0, sizes[i]);
            MPI_Get(back, sizes[i], MPI_BYTE, NEXT, w.starts[NEXT] + 3, sizes[i], MPI_BYTE, w.win);
            MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
            CHECK(holds(back, sizes[i], rank));
        }
    }
}

static void scattered(void) {
    enum { N = 5000 };
    static int data[2 * N], back[4 * N];
    MPI_Datatype twos = strided(N, 2, MPI_INT), threes = strided(N, 3, MPI_INT), fours = strided(N, 4, MPI_INT);
    MPI_Group origin = group_of(PREVIOUS), target = group_of(NEXT);
    for (int i = 0; i < 2 * N; i++) data[i] = i + rank;
    ON_EVERY_KIND(w, 3 * N * sizeof(int)) {
        for (int step = 0; step < 3; step++) {
            MPI_Aint at = w.starts[NEXT];
            memset(back, 0, sizeof back);
            MPI_Win_post(origin, 0, w.win);
            MPI_Win_start(target, 0, w.win);
            if (step == 0) MPI_Put(data, 1, twos, NEXT, at, 1, threes, w.win);
            if (step == 1) MPI_Get_accumulate(data, 1, twos, back, 1, fours, NEXT, at, 1, threes, MPI_SUM, w.win);
            if (step == 2) MPI_Get(back, 1, fours, NEXT, at, 1, threes, w.win);
            MPI_Win_complete(w.win);
            MPI_Win_wait(w.win);
            for (int i = 0; i < 4 * N; i++) CHECK_EQ(back[i], i % 4 ? 0 : step * (i / 2 + rank));
            for (int i = 0; i < 3 * N; i++)
                CHECK_EQ(((int *)w.base)[i], i % 3 ? 0 : (step ? 2 : 1) * (i / 3 * 2 + PREVIOUS));
        }
    }
}

/* Single elements, long runs and scattered ones meet on elements that straddle the edges between latches. */
static void atomicity(void) {
    enum { N = 4200, ROUNDS = 40 };
    static long ones[N];
    MPI_Datatype sparse = strided(N / 100, 100, MPI_LONG);
    for (int i = 0; i < N; i++) ones[i] = 1;
    ON_EVERY_KIND(w, N * sizeof(long) + 4) {
        MPI_Aint at = w.starts[0] + 4;
        MPI_Win_lock_all(0, w.win);
        for (long round = 0, before = -1, old, found, wanted; round < ROUNDS; round++) {
            MPI_Accumulate(ones, N, MPI_LONG, 0, at, N, MPI_LONG, MPI_SUM, w.win);
            MPI_Accumulate(ones, N / 100, MPI_LONG, 0, at, 1, sparse, MPI_SUM, w.win);
            MPI_Fetch_and_op(ones, &found, MPI_LONG, 0, at, MPI_SUM, w.win);
            MPI_Win_flush_local(0, w.win);
            CHECK(found >= before + 3);
            do {
                before = old = found, wanted = old + 1;
                MPI_Compare_and_swap(&wanted, &old, &found, MPI_LONG, 0, at, w.win);
                MPI_Win_flush(0, w.win);
            } while (found != old);
        }
        MPI_Win_unlock_all(w.win);
        MPI_Barrier(WORLD);
        for (long i = 0, sum; i < N && rank == 0; i++) {
            memcpy(&sum, (char *)w.base + 4 + i * sizeof sum, sizeof sum);
            CHECK_EQ(sum, size * ROUNDS * (1 + (i % 100 == 0) + 2 * (i == 0)));
        }
    }
}

static void pairs(void) {
    struct pair { short value, padding; int index; } mine[3], old[3];
    ON_EVERY_KIND(w, sizeof mine) {
        struct pair *best = w.base;
        MPI_Request request;
        for (int i = 0; i < 3; i++) mine[i] = (struct pair){1 + (rank == i % size), -1, rank}, best[i].padding = 77;
        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
        MPI_Accumulate(mine, 3, MPI_SHORT_INT, 0, w.starts[0], 3, MPI_SHORT_INT, MPI_MAXLOC, w.win);
        MPI_Win_flush_all(w.win);
        MPI_Barrier(WORLD);
        MPI_Rget_accumulate(NULL, 0, MPI_DATATYPE_NULL, old, 3, MPI_SHORT_INT, 0, w.starts[0], 3, MPI_SHORT_INT,
                            MPI_NO_OP, w.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < 3; i++) CHECK(old[i].value == 2 && old[i].index == i % size && best[i].padding == 77);
        MPI_Win_unlock(0, w.win);
    }
}

static void in_place(void) {
    enum { N = 3000 };
    static long values[N];
    ON_EVERY_KIND(w, sizeof values) {
        /* The second time the target is mapped. */
        for (long time = 0, first = 5; time < 2; time++, first = 5) {
            MPI_Aint at = w.starts[NEXT];
            for (int i = 0; i < N; i++) values[i] = i;
            MPI_Win_fence(0, w.win);
            MPI_Fetch_and_op(&first, &first, MPI_LONG, NEXT, at, MPI_SUM, w.win);
            MPI_Get_accumulate(values, N, MPI_LONG, values, N, MPI_LONG, NEXT, at, N, MPI_LONG, MPI_SUM, w.win);
            MPI_Win_fence(0, w.win);
            CHECK_EQ(first, 5 * time);
            for (int i = 0; i < N; i++) {
                CHECK_EQ(values[i], i ? i * time : 5 * (time + 1));
                CHECK_EQ(((long *)w.base)[i], (i ? i : 5) * (time + 1));
            }
        }
    }
}

/* An origin frees what a long epoch took, also where a flush leaves its end nothing to deliver. */
static void resting(void) {
    enum { N = 4000 };
    static long values[N];
    Window w = open_window(CREATED, 2 * sizeof values);
    long used[2];
    for (int time = 0; time < 2; time++) {
        MPI_Win_lock_all(0, w.win);
        for (int i = 0; i < (time ? N : 1); i++)
            MPI_Get(&values[i], 1, MPI_LONG, NEXT, 2 * i * sizeof(long), 1, MPI_LONG, w.win);
        MPI_Win_flush_all(w.win);
        MPI_Win_unlock_all(w.win);
        struct mallinfo2 heap = mallinfo2();
        used[time] = heap.uordblks + heap.hblkhd;
    }
    CHECK(used[1] - used[0] < 32 << 10);
    close_window(&w);
}

/* Stays outside MPI until a word of this rank's window has a value. */
static void sleep_until(volatile long *word, long value) {
    while (*word != value) usleep(500);
}

static void passive(void) {
    enum { N = 20000 };
    unsigned char *data = filled(N, 1), *back = malloc(N);
    ON_EVERY_KIND(w, N + sizeof(long)) {
        long one = 1, old = -1;
        if (rank == 0) sleep_until(w.base, 1);
        if (rank != 1) continue;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        MPI_Put(data, N, MPI_BYTE, 0, w.starts[0] + sizeof one, N, MPI_BYTE, w.win);
        MPI_Win_flush(0, w.win);
        MPI_Get(memset(back, 0, N), N, MPI_BYTE, 0, w.starts[0] + sizeof one, N, MPI_BYTE, w.win);
        MPI_Win_unlock(0, w.win);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, w.starts[0], MPI_SUM, w.win);
        MPI_Win_unlock(0, w.win);
        CHECK(holds(back, N, 1) && old == 0);
    }
}

/* The readers go on until the writers are done, so a writer that starved would hang the test. */
static void locks(void) {
    enum { ROUNDS = 30 };
    Window w = open_window(ALLOCATED, 2 * sizeof(long));
    for (long seen[2] = {0}, round = 0; rank < 2 ? round < ROUNDS : seen[0] < 2 * ROUNDS; round++) {
        if (rank % 2 && rank > 1) MPI_Win_lock_all(0, w.win);
        else MPI_Win_lock(rank < 2 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, w.win);
        MPI_Get(seen, 2, MPI_LONG, 0, 0, 2, MPI_LONG, w.win);
        MPI_Win_flush(0, w.win);
        CHECK_EQ(seen[0], seen[1]);
        for (int i = 0; i < 2; i++) {
            if (rank < 2) MPI_Put(&(long){seen[i] + 1}, 1, MPI_LONG, 0, i * sizeof(long), 1, MPI_LONG, w.win);
            usleep(50);
        }
        if (rank % 2 && rank > 1) MPI_Win_unlock_all(w.win);
        else MPI_Win_unlock(0, w.win);
    }
    close_window(&w);
}

/* The last rank nests its locks downwards, while the others lock all ranks. */
static void nesting(void) {
    Window w = open_window(ALLOCATED, sizeof(long));
    const int last = size - 1;
    long value = 42;
    if (rank == last) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, last, 0, w.win);
    MPI_Barrier(WORLD);
    if (rank == last) {
        usleep(5000);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        MPI_Put(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, w.win);
        MPI_Win_unlock(0, w.win);
        MPI_Win_unlock(last, w.win);
    } else {
        MPI_Win_lock_all(0, w.win);
        MPI_Get(memset(&value, 0, sizeof value), 1, MPI_LONG, 0, 0, 1, MPI_LONG, w.win);
        MPI_Win_unlock_all(w.win);
        CHECK_EQ(value, 42);
    }
    /* No lock is left behind. */
    for (int other = 0; other < size; other++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, w.win);
        MPI_Win_unlock(other, w.win);
    }
    close_window(&w);
}

/* The target stays busy outside MPI, and takes in 16 KiB a round from each other rank. Its memory grows by less
 * than `room` KiB. */
static void flood_for(int rounds, long room) {
    enum { N = 2048 };
    static long ones[N];
    Window w = open_window(CREATED, sizeof ones);
    volatile long *sums = w.base;
    long before = private_memory() + shared_memory(), total = (size - 1L) * rounds;
    for (int i = 0; i < N; i++) ones[i] = 1;
    for (int round = 0; round < rounds && rank > 0; round++) {
        MPI_Win_lock(round % 100 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        MPI_Accumulate(ones, N, MPI_LONG, 0, 0, N, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_unlock(0, w.win);
    }
    for (int is_over = rank > 0; !is_over;) {
        is_over = sums[N - 1] >= total;
        CHECK(private_memory() + shared_memory() - before < room);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < N && rank == 0; i++) CHECK_EQ(sums[i], total);
    close_window(&w);
}

static void flood(void) { flood_for(1500, 2048); }

/* The first rounds make the connections, and touch the network's buffers. */
static void remote_flood(void) {
    flood_for(100, 1 << 20);
    flood_for(300, 2048);
}

static void alignment(void) {
    const MPI_Aint sizes[] = {0, 1, 3, 63, 65, 4097, 300001}, page = sysconf(_SC_PAGESIZE);
    MPI_Info gaps = hint("alloc_shared_noncontig", "true"), huge = hint("mpi_minimum_memory_alignment", "2097152");
    for (int shift = 0; shift < LENGTH(sizes); shift++) {
        MPI_Aint bytes = sizes[(rank + shift) % LENGTH(sizes)], theirs;
        MPI_Win wins[5];
        char *bases[5], *part, *end = NULL;
        int unit;
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &bases[0], &wins[0]);
        MPI_Win_allocate(bytes, 1, huge, WORLD, &bases[1], &wins[1]);
        MPI_Win_allocate_shared(bytes, 1 + rank, MPI_INFO_NULL, WORLD, &bases[2], &wins[2]);
        MPI_Win_allocate_shared(bytes, 1, gaps, WORLD, &bases[3], &wins[3]);
        MPI_Win_allocate_shared(bytes, 1, huge, WORLD, &bases[4], &wins[4]);
        CHECK((uintptr_t)bases[0] % 64 == 0 && (uintptr_t)bases[1] % 2097152 == 0 && (uintptr_t)bases[3] % page == 0);
        for (int i = 0; i < 5; i++) fill((unsigned char *)bases[i], bytes, rank + i);
        MPI_Barrier(WORLD);
        for (int i = 0; i < 5; i++)
            for (int other = 0; other < size; other++) {
                MPI_Win_shared_query(wins[i], other, &theirs, &unit, &part);
                CHECK(theirs == sizes[(other + shift) % LENGTH(sizes)] && unit == (i == 2 ? 1 + other : 1));
                CHECK(holds((unsigned char *)part, theirs, other + i) && (other != rank || !theirs || part == bases[i]));
                if (i == 2 || i == 4) CHECK(other ? part == end : (uintptr_t)part % (i == 2 ? page : 2097152) == 0);
                end = part + theirs;
            }
        for (int i = 0; i < 5; i++) MPI_Win_free(&wins[i]);
    }
}

/* The caller counts the segments that the small windows took. */
static void pool(void) {
    for (int i = 0; i < 500; i++) {
        Window w = open_window(i % 2 ? ALLOCATED : SHARED, 4096);
        MPI_Win_fence(0, w.win);
        MPI_Put(&i, 1, MPI_INT, NEXT, 0, 1, MPI_INT, w.win);
        MPI_Win_fence(0, w.win);
        CHECK_EQ(*(int *)w.base, i);
        close_window(&w);
    }
}

static void large(void) {
    /* The first window maps what collectives and all later ones use. */
    Window w = open_window(SHARED, 1);
    close_window(&w);
    const MPI_Aint bytes = (256 << 20) / size, before = shared_memory(), mapped = mapped_memory();
    struct statvfs room;
    char last;
    w = open_window(SHARED, bytes);
    CHECK(shared_memory() - before > 255 << 10 && mapped_memory() - mapped < 257 << 10);
    ((char *)w.base)[bytes - 1] = 1 + rank;
    MPI_Win_fence(0, w.win);
    MPI_Get(&last, 1, MPI_CHAR, NEXT, bytes - 1, 1, MPI_CHAR, w.win);
    MPI_Win_fence(0, w.win);
    CHECK_EQ(last, 1 + NEXT);
    close_window(&w);
    MPI_Barrier(WORLD);
    CHECK(shared_memory() - before < 1024 && mapped_memory() - mapped < 1024);
    if (!statvfs("/dev/shm", &room)) printf("/dev/shm has %lu MiB\n", room.f_blocks * room.f_frsize >> 20);
}

static void regions(void) {
    enum { N = 100 };
    static long private[2 * N];
    long *shared, values[] = {5, 6, 7};
    MPI_Aint mine[2], theirs[2];
    MPI_Datatype across;
    MPI_Win win;
    MPI_Alloc_mem(sizeof(long), MPI_INFO_NULL, &shared);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int i = 0; i < N; i++) CHECK_EQ(MPI_Win_attach(win, &private[i * 7 % N * 2], sizeof(long)), MPI_SUCCESS);
    MPI_Win_attach(win, &private[1], sizeof(long));
    MPI_Win_attach(win, shared, sizeof(long));
    CHECK_FAILS(MPI_Win_attach(win, &private[3], 2 * sizeof(long)), MPI_ERR_RMA_ATTACH);
    CHECK_FAILS(MPI_Win_detach(win, &private[3]), MPI_ERR_BASE);
    MPI_Get_address(private, &mine[0]);
    MPI_Get_address(shared, &mine[1]);
    MPI_Sendrecv(mine, 2, MPI_AINT, PREVIOUS, 0, theirs, 2, MPI_AINT, NEXT, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_create_hindexed(2, (int[]){2, 1}, theirs, MPI_LONG, &across);
    MPI_Type_commit(&across);

    MPI_Win_fence(0, win);
    CHECK_EQ(MPI_Accumulate(values, 3, MPI_LONG, NEXT, 0, 1, across, MPI_REPLACE, win), MPI_SUCCESS);
    CHECK_FAILS(MPI_Put(values, 2, MPI_LONG, NEXT, theirs[0] + 2 * sizeof(long), 2, MPI_LONG, win), MPI_ERR_RMA_RANGE);
    for (long i = 2; i < N; i++) MPI_Put(&i, 1, MPI_LONG, NEXT, theirs[0] + 2 * i * sizeof i, 1, MPI_LONG, win);
    MPI_Win_fence(0, win);
    CHECK(private[0] == 5 && private[1] == 6 && *shared == 7);
    for (int i = 2; i < 2 * N; i++) CHECK_EQ(private[i], i % 2 || i == 2 ? 0 : i / 2);
    MPI_Win_detach(win, shared);
    MPI_Win_fence(0, win);
    CHECK_FAILS(MPI_Put(values, 1, MPI_LONG, NEXT, theirs[1], 1, MPI_LONG, win), MPI_ERR_RMA_RANGE);
    CHECK_EQ(MPI_Put(values, 1, MPI_LONG, NEXT, theirs[0], 1, MPI_LONG, win), MPI_SUCCESS);
    MPI_Win_free(&win);
}

static void bad_input(void) {
    int data[4] = {1, 2, 3, 4}, old[4];
    MPI_Datatype gapped = strided(2, 4, MPI_INT);
    MPI_Group next = group_of(NEXT);
    return_errors();
    ON_EVERY_KIND(w, sizeof data) {
        MPI_Win win = w.win;
        MPI_Aint at = w.starts[NEXT];
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        /* The second time the target is mapped, and the short cuts must refuse too. */
        for (int time = 0; time < 2; time++) {
            CHECK_FAILS(MPI_Put(data, 1, MPI_INT, NEXT, at, 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Fetch_and_op(data, old, MPI_INT, NEXT, at, MPI_SUM, win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Win_unlock(NEXT, win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Win_unlock_all(win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Win_flush(NEXT, win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Win_complete(win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Win_wait(win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Win_lock(7, NEXT, 0, win), MPI_ERR_LOCKTYPE);
            CHECK_FAILS(MPI_Win_lock(MPI_LOCK_SHARED, size, 0, win), MPI_ERR_RANK);
            CHECK_FAILS(MPI_Win_lock_all(1, win), MPI_ERR_ASSERT);

            CHECK_EQ(MPI_Win_lock(MPI_LOCK_SHARED, NEXT, 0, win), MPI_SUCCESS);
            CHECK_FAILS(MPI_Win_lock(MPI_LOCK_SHARED, NEXT, 0, win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Win_start(next, 0, win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Win_free(&win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Put(data, 1, MPI_INT, rank, w.starts[rank], 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
            CHECK_FAILS(MPI_Put(data, 4, MPI_INT, NEXT, at + 1, 4, MPI_INT, win), MPI_ERR_RMA_RANGE);
            CHECK_FAILS(MPI_Put(data, 2, MPI_INT, NEXT, at, 1, gapped, win), MPI_ERR_RMA_RANGE);
            CHECK_FAILS(MPI_Get(old, 1, MPI_INT, NEXT, INT64_MAX, 1, MPI_INT, win), MPI_ERR_RMA_RANGE);
            CHECK_FAILS(MPI_Compare_and_swap(data, data, old, MPI_INT, NEXT, at + 13, win), MPI_ERR_RMA_RANGE);
            const MPI_Aint below[] = {at - 1, -1, -2, -4, INT64_MIN};
            for (int i = 0; i < LENGTH(below); i++)
                CHECK_FAILS(MPI_Put(data, 1, MPI_INT, NEXT, below[i], 1, MPI_INT, win),
                            w.kind < DYNAMIC ? MPI_ERR_DISP : MPI_ERR_RMA_RANGE);
            CHECK_FAILS(MPI_Put(data, 2, MPI_INT, NEXT, at, 1, MPI_INT, win), MPI_ERR_TRUNCATE);
            CHECK_FAILS(MPI_Put(data, -1, MPI_BYTE, NEXT, at + 1, -1, MPI_BYTE, win), MPI_ERR_COUNT);
            CHECK_FAILS(MPI_Put(NULL, 1, MPI_INT, NEXT, at, 1, MPI_INT, win), MPI_ERR_BUFFER);
            CHECK_FAILS(MPI_Put(data, 1, MPI_INT, -7, at, 1, MPI_INT, win), MPI_ERR_RANK);
            CHECK_FAILS(MPI_Accumulate(data, 1, MPI_FLOAT, NEXT, at, 1, MPI_FLOAT, MPI_BOR, win), MPI_ERR_OP);
            CHECK_EQ(MPI_Accumulate(data, 0, MPI_BYTE, NEXT, at, 0, MPI_BYTE, MPI_SUM, win), MPI_SUCCESS);
            CHECK_FAILS(MPI_Accumulate(data, 1, MPI_INT, NEXT, at, 1, MPI_INT, MPI_NO_OP, win), MPI_ERR_OP);
            CHECK_FAILS(MPI_Compare_and_swap(data, data, old, MPI_FLOAT, NEXT, at, win), MPI_ERR_TYPE);
            CHECK_EQ(MPI_Win_unlock(NEXT, win), MPI_SUCCESS);
        }
        if (w.kind < DYNAMIC) CHECK_FAILS(MPI_Win_attach(win, old, 1), MPI_ERR_RMA_FLAVOR);
        MPI_Barrier(WORLD);
        CHECK(!memcmp(w.base, (int[4]){0}, sizeof data));
    }
    CHECK_FAILS(MPI_Win_fence(0, MPI_WIN_NULL), MPI_ERR_WIN);
    CHECK_FAILS(MPI_Free_mem(data), MPI_ERR_BASE);
}

/* Only the last rank asks for the impossible. */
static void refusals(void) {
    const int is_last = rank == size - 1;
    char text[MPI_MAX_ERROR_STRING];
    int len;
    void *base;
    MPI_Win win;
    return_errors();
    for (int shared = 0; shared < 2; shared++) {
        int code = (shared ? MPI_Win_allocate_shared : MPI_Win_allocate)((MPI_Aint)is_last << 50, 1, MPI_INFO_NULL,
                                                                          WORLD, &base, &win);
        MPI_Error_string(code, text, &len);
        CHECK(class_of(code) == MPI_ERR_NO_MEM && strstr(text, "1125899906842624"));
    }
    CHECK_FAILS(MPI_Win_allocate_shared(INT64_MAX, 1, MPI_INFO_NULL, WORLD, &base, &win), MPI_ERR_NO_MEM);
    CHECK_FAILS(MPI_Win_create(text, -is_last, 1, MPI_INFO_NULL, WORLD, &win), MPI_ERR_SIZE);
    CHECK_FAILS(MPI_Win_allocate(8, !is_last, MPI_INFO_NULL, WORLD, &base, &win), MPI_ERR_DISP);
    CHECK_FAILS(MPI_Win_allocate(8, 1, hint("mpi_minimum_memory_alignment", is_last ? "48" : "8"), WORLD, &base, &win),
                MPI_ERR_INFO_VALUE);
    CHECK_EQ(MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &win), MPI_SUCCESS);
    CHECK_FAILS(MPI_Win_unlock(0, win), MPI_ERR_RMA_SYNC); /* It has no handler, so the world's is called. */
    MPI_Win_free(&win);
}

static int deleted;

static int note_deletion(MPI_Win win, int key, void *value, void *state) {
    (void)win, (void)key, (void)state;
    deleted = *(int *)value;
    return MPI_SUCCESS;
}

static void labels(void) {
    char text[MPI_MAX_OBJECT_NAME];
    int key, flag, len, *number, value = 42;
    MPI_Aint *bytes;
    MPI_Info info;
    MPI_Win win;
    MPI_Win_create(text, 24, 4, hint("accumulate_ordering", "rar,waw"), WORLD, &win);
    MPI_Win_get_attr(win, MPI_WIN_BASE, &number, &flag);
    CHECK(flag && (char *)number == text);
    MPI_Win_get_attr(win, MPI_WIN_SIZE, &bytes, &flag);
    CHECK(flag && *bytes == 24);
    const int keys[][2] = {{MPI_WIN_DISP_UNIT, 4}, {MPI_WIN_CREATE_FLAVOR, MPI_WIN_FLAVOR_CREATE}, {MPI_WIN_MODEL, MPI_WIN_UNIFIED}};
    for (int i = 0; i < LENGTH(keys); i++) {
        MPI_Win_get_attr(MPI_Win_f2c(MPI_Win_c2f(win)), keys[i][0], &number, &flag);
        CHECK(flag && *number == keys[i][1]);
    }
    MPI_Win_set_name(win, "halo  ");
    MPI_Win_get_name(win, text, &len);
    CHECK(len == 4 && !strcmp(text, "halo"));
    MPI_Win_set_info(win, hint("accumulate_ordering", "sideways"));
    MPI_Win_get_info(win, &info);
    MPI_Info_get_string(info, "accumulate_ordering", &(int){sizeof text}, text, &flag);
    CHECK(flag && !strcmp(text, "rar,waw"));
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, note_deletion, &key, NULL);
    MPI_Win_set_attr(win, key, &value);
    MPI_Win_free(&win);
    CHECK_EQ(deleted, 42);
}

/* The number of helper threads, each of which must block the program's signals. */
static int helpers(void) {
    char path[300], name[32];
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        sprintf(path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = fopen(path, "r");
        if (file && fgets(name, sizeof name, file) && !strcmp(name, "rmpi-helper\n")) {
            sprintf(path, "/proc/self/task/%s/status", task->d_name);
            CHECK(figure(path, "SigBlk:", 16) >> (SIGALRM - 1) & 1);
            count++;
        }
        if (file) fclose(file);
    }
    closedir(tasks);
    return count;
}

static void helper(void) {
    ON_EVERY_KIND(w, 8) {
        /* A thread names itself once it runs. */
        while (w.kind >= CREATED && !helpers()) usleep(1000);
        CHECK_EQ(helpers(), w.kind >= CREATED);
    }
}

enum { THREADS = 3, ADDITIONS = 200 };

static void *add(void *window) {
    Window *w = window;
    for (long i = 0, one = 1, last = -1, old; i < ADDITIONS; i++, last = old) {
        MPI_Fetch_and_op(&one, &old, MPI_LONG, NEXT, w->starts[NEXT], MPI_SUM, w->win);
        MPI_Win_flush_all(w->win);
        CHECK(old > last);
    }
    return NULL;
}

static void threads(void) {
    pthread_t adders[THREADS];
    ON_EVERY_KIND(w, sizeof(long)) {
        MPI_Win_lock_all(0, w.win);
        for (int i = 0; i < THREADS; i++) pthread_create(&adders[i], NULL, add, &w);
        for (int i = 0; i < THREADS; i++) pthread_join(adders[i], NULL);
        MPI_Win_unlock_all(w.win);
        MPI_Barrier(WORLD);
        CHECK_EQ(*(long *)w.base, THREADS * ADDITIONS);
    }
}

/* Each job has shared memory of its own. */
static void two_jobs(void) {
    MPI_Comm bridge;
    MPI_Comm_get_parent(&bridge);
    const int is_child = bridge != MPI_COMM_NULL;
    if (!is_child)
        MPI_Comm_spawn(program_invocation_name, (char *[]){"two_jobs", NULL}, 2, MPI_INFO_NULL, 0, WORLD, &bridge,
                       MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(bridge, is_child, &WORLD);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK_EQ(size, 3);
    scattered();
    atomicity();
    MPI_Comm_free(&WORLD);
    MPI_Comm_disconnect(&bridge);
}

/* Rank 2 hands the lock of its neighbor, who stays outside MPI, to ranks 1 and 3 of another node. Together they
 * send more than the target keeps for those that wait. */
static void handover(void) {
    enum { N = 3500, WINDOWS = 2 };
    static long ones[N];
    Window w[WINDOWS] = {open_window(ALLOCATED, sizeof ones), open_window(ALLOCATED, sizeof ones)};
    for (int i = 0; i < N; i++) ones[i] = 1;
    for (int i = 0; i < WINDOWS && rank == 2; i++) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w[i].win);
    MPI_Barrier(WORLD);
    if (rank % 2) {
        static long old[WINDOWS][N];
        MPI_Request requests[WINDOWS];
        int done;
        for (int i = 0; i < WINDOWS; i++) {
            MPI_Win_lock_all(0, w[i].win);
            MPI_Rget_accumulate(ones, N, MPI_LONG, old[i], N, MPI_LONG, 0, 0, N, MPI_LONG, MPI_SUM, w[i].win, &requests[i]);
            MPI_Test(&requests[i], &done, MPI_STATUS_IGNORE);
            CHECK(!done);
        }
        /* The reply to this shows that the target has seen both. */
        MPI_Ssend(NULL, 0, MPI_INT, 0, 0, WORLD);
        MPI_Send(NULL, 0, MPI_INT, 2, 0, WORLD);
        for (int i = 0; i < WINDOWS; i++) {
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
            CHECK(old[i][0] == 40 || old[i][0] == 41);
            MPI_Win_unlock_all(w[i].win);
        }
    } else {
        for (int i = 0; i < 2; i++) MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < WINDOWS && rank == 2; i++) {
            MPI_Put(&(long){40}, 1, MPI_LONG, 0, 0, 1, MPI_LONG, w[i].win);
            MPI_Win_unlock(0, w[i].win);
        }
        for (int i = 0; i < WINDOWS && rank == 0; i++) sleep_until(w[i].base, 42);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < WINDOWS; i++) {
        for (int at = 1; at < N && rank == 0; at++) CHECK_EQ(((long *)w[i].base)[at], 2);
        close_window(&w[i]);
    }
}

/* Rank 1 has the lock of another node's rank when its call returns, so the others see what it writes much later. */
static void held(void) {
    Window w = open_window(ALLOCATED, sizeof(long));
    long value = rank;
    if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, w.win);
    MPI_Barrier(WORLD);
    if (rank == 1) {
        usleep(50000);
        MPI_Put(&value, 1, MPI_LONG, 2, 0, 1, MPI_LONG, w.win);
        MPI_Win_unlock(2, w.win);
    } else {
        MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, w.win);
        MPI_Get(&value, 1, MPI_LONG, 2, 0, 1, MPI_LONG, w.win);
        MPI_Win_unlock(2, w.win);
    }
    CHECK_EQ(value, 1);
    close_window(&w);
}

/* All nest two locks in one order, and use them in either. */
static void ordered(void) {
    enum { ROUNDS = 20 };
    Window w = open_window(ALLOCATED, sizeof(long));
    for (long round = 0, value; round < ROUNDS; round++) {
        for (int target = 0; target < 2; target++) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
        for (int step = 0, target = (round + rank / 2) % 2; step < 2; step++, target = !target) {
            MPI_Get(&value, 1, MPI_LONG, target, 0, 1, MPI_LONG, w.win);
            MPI_Win_flush_local(target, w.win);
            MPI_Put(&(long){value + 1}, 1, MPI_LONG, target, 0, 1, MPI_LONG, w.win);
        }
        for (int target = 0; target < 2; target++) MPI_Win_unlock(target, w.win);
    }
    MPI_Barrier(WORLD);
    CHECK_EQ(*(long *)w.base, rank < 2 ? size * ROUNDS : 0);
    close_window(&w);
}

/* Ranks 0 and 1 lock all, and then each needs the other's lock, for which a near or a far writer waits. */
static void crossing(void) {
    Window w = open_window(ALLOCATED, sizeof(long));
    for (long is_remote = 0, value; is_remote < 2; is_remote++) {
        const int target = (rank + is_remote) % 2;
        if (rank < 2) MPI_Win_lock_all(0, w.win);
        MPI_Barrier(WORLD);
        if (rank < 2) {
            usleep(20000);
            MPI_Get(&value, 1, MPI_LONG, !rank, 0, 1, MPI_LONG, w.win);
            MPI_Win_flush(!rank, w.win);
            MPI_Sendrecv(NULL, 0, MPI_INT, !rank, 0, NULL, 0, MPI_INT, !rank, 0, WORLD, MPI_STATUS_IGNORE);
            MPI_Win_unlock_all(w.win);
            CHECK_EQ(value, is_remote);
        } else {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
            MPI_Put(&(long){is_remote + 1}, 1, MPI_LONG, target, 0, 1, MPI_LONG, w.win);
            MPI_Win_unlock(target, w.win);
        }
        MPI_Barrier(WORLD);
    }
    CHECK_EQ(*(long *)w.base, rank < 2 ? 2 : 0);
    close_window(&w);
}

static void unshared(void) {
    Window w = open_window(ALLOCATED, 8);
    MPI_Aint bytes;
    MPI_Win win;
    void *base;
    int unit;
    for (int other = 0; other < size; other++) {
        MPI_Win_shared_query(w.win, other, &bytes, &unit, &base);
        CHECK_EQ(bytes, other % 2 == rank % 2 ? 8 : 0);
    }
    close_window(&w);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_FAILS(MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, WORLD, &base, &win), MPI_ERR_RMA_SHARED);
    CHECK_FAILS(MPI_Win_create(&unit, -(rank == 3), 1, MPI_INFO_NULL, WORLD, &win), MPI_ERR_SIZE);
}

/* Four ranks on two nodes, numbered so that neighbors are on different ones. */
static void two_nodes(void) {
    void (*const scenarios[])(void) = {transfers, scattered, atomicity, pairs,   in_place,  passive, locks,
                                       handover,  ordered,   crossing,  regions, bad_input, unshared, held};
    spans_nodes = 1;
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank % 2, &WORLD);
    MPI_Comm_rank(WORLD, &rank);
    for (int i = 0; i < LENGTH(scenarios); i++) scenarios[i]();
}

static void remote_threads(void) {
    spans_nodes = 1;
    threads();
}

static void zeroes(void) {
    for (int shared = 0; shared < 2; shared++)
        for (MPI_Aint bytes = 5; bytes < 2 << 20; bytes *= 3)
            for (int again = 0; again < 2; again++) {
                MPI_Win win;
                char *base, *dirty;
                MPI_Alloc_mem(bytes, MPI_INFO_NULL, &dirty);
                MPI_Free_mem(memset(dirty, 1, bytes));
                (shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(bytes, 1, MPI_INFO_NULL, WORLD, &base, &win);
                CHECK(base[0] == 0 && !memcmp(base, base + 1, bytes - 1));
                memset(base, 1, bytes);
                MPI_Win_free(&win);
            }
}

static void unlike_types(void) {
    MPI_Datatype longs = strided(2, 1, MPI_LONG), doubles = strided(2, 1, MPI_DOUBLE);
    const struct {
        MPI_Datatype origin, target;
        int sum, replace;
    } pairs[] = {
        {MPI_LONG, MPI_DOUBLE, MPI_ERR_TYPE, MPI_ERR_TYPE},
        {longs, doubles, MPI_ERR_TYPE, MPI_ERR_TYPE},
        {MPI_INT, MPI_LONG, MPI_ERR_TYPE, MPI_ERR_TYPE},
        {MPI_FLOAT, MPI_DOUBLE, MPI_ERR_TYPE, MPI_ERR_TYPE},
        {MPI_BYTE, MPI_DOUBLE, MPI_ERR_TYPE, MPI_SUCCESS},
        {MPI_C_DOUBLE_COMPLEX, MPI_DOUBLE, MPI_ERR_TYPE, MPI_SUCCESS},
        {MPI_DOUBLE, doubles, MPI_SUCCESS, MPI_SUCCESS},
        {MPI_UINT64_T, longs, MPI_SUCCESS, MPI_SUCCESS},
    };
    ON_EVERY_KIND(w, 16) {
        MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
        MPI_Win_lock_all(0, w.win);
        for (int i = 0; i < 2 * LENGTH(pairs); i++) {
            MPI_Datatype from = pairs[i / 2].origin, to = pairs[i / 2].target;
            MPI_Op op = i % 2 ? MPI_REPLACE : MPI_SUM;
            MPI_Aint at = w.starts[NEXT];
            MPI_Request request;
            int class = i % 2 ? pairs[i / 2].replace : pairs[i / 2].sum, given, wanted;
            double data[2] = {i + 1, i + 1}, before[2], old[2], after[2];
            MPI_Type_size(from, &given);
            MPI_Type_size(to, &wanted);
            given = 16 / given, wanted = 16 / wanted;
            MPI_Get_accumulate(NULL, 0, from, before, 16, MPI_BYTE, NEXT, at, wanted, to, MPI_NO_OP, w.win);
            CHECK_FAILS(MPI_Accumulate(data, given, from, NEXT, at, wanted, to, op, w.win), class);
            CHECK_FAILS(MPI_Get_accumulate(data, given, from, old, wanted, to, NEXT, at, wanted, to, op, w.win), class);
            CHECK_FAILS(MPI_Raccumulate(data, given, from, NEXT, at, wanted, to, op, w.win, &request), class);
            if (class == MPI_SUCCESS) MPI_Wait(&request, MPI_STATUS_IGNORE);
            MPI_Get_accumulate(NULL, 0, from, after, wanted, to, NEXT, at, wanted, to, MPI_NO_OP, w.win);
            MPI_Win_flush_all(w.win);
            CHECK_EQ(!memcmp(before, after, sizeof after), class != MPI_SUCCESS);
        }
        MPI_Win_unlock_all(w.win);
    }
}

/* One rank at a time forgets the closing fence, after an operation by the general way or by the short cut. */
static void unclosed_fence(void) {
    ON_EVERY_KIND(w, sizeof(int)) {
        MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
        MPI_Win_fence(0, w.win);
        for (int turn = 1; turn <= 2 * size; turn++) {
            if (rank == turn % size) MPI_Put(&turn, 1, MPI_INT, 0, w.starts[0], 1, MPI_INT, w.win);
            for (int again = 0; again < 2; again++) CHECK_FAILS(MPI_Win_free(&w.win), MPI_ERR_RMA_SYNC);
            CHECK_EQ(MPI_Win_fence(0, w.win), MPI_SUCCESS);
            CHECK(rank != 0 || *(int *)w.base == turn);
            MPI_Win_fence(0, w.win);
        }
        CHECK_FAILS(MPI_Put(&rank, 1, MPI_INT, 0, w.starts[0] + 1, 1, MPI_INT, w.win), MPI_ERR_RMA_RANGE);
    }
}

/* Rank 0 flushes nothing, and waits in one way after another for what rank 1 does on seeing its operation. */
static void unflushed(void) {
    enum { SYNC, PROBE, RECEIVE, BARRIER, NO_CALL, MORE_WORK, WAYS };
    ON_EVERY_KIND(w, 2 * sizeof(long)) {
        volatile long *mine = w.base;
        MPI_Win_lock_all(0, w.win);
        for (long way = 0, turn = 1, fetched; way < WAYS; way++, turn++) {
            int flag;
            if (rank == 1) {
                sleep_until(mine, turn);
                MPI_Put(&turn, 1, MPI_LONG, 0, w.starts[0], 1, MPI_LONG, w.win);
                if (way == RECEIVE) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
            } else {
                fetched = -1;
                MPI_Fetch_and_op(&turn, &fetched, MPI_LONG, 1, w.starts[1], MPI_REPLACE, w.win);
                if (way == RECEIVE) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
            }
            if (way == BARRIER) MPI_Barrier(WORLD);
            while (rank == 0 && (*mine != turn || *(volatile long *)&fetched != turn - 1)) {
                if (way == SYNC) MPI_Win_sync(w.win);
                if (way == PROBE) MPI_Iprobe(1, 0, WORLD, &flag, MPI_STATUS_IGNORE);
                if (way == MORE_WORK) MPI_Put(&way, 1, MPI_LONG, 1, w.starts[1] + sizeof way, 1, MPI_LONG, w.win);
                if (way >= NO_CALL) usleep(500);
            }
            /* The thread that sends has time to go to sleep. */
            if (way == BARRIER) usleep(100000);
        }
        MPI_Win_unlock_all(w.win);
    }
}

static void remote_unflushed(void) {
    spans_nodes = 1;
    unflushed();
}

static void remote_mistakes(void) {
    spans_nodes = 1;
    unclosed_fence();
    unlike_types();
}

static void fatal_range(void) {
    Window w = open_window(ALLOCATED, 16);
    MPI_Win_fence(0, w.win);
    MPI_Put(&rank, 1, MPI_INT, 0, 14, 1, MPI_INT, w.win);
}

static void stray_fence(void) {
    Window w = open_window(ALLOCATED, 16);
    if (rank == 0) MPI_Win_fence(0, w.win);
    close_window(&w);
}

MAIN(strstr(argv[1], "threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, SCENARIO(transfers), SCENARIO(scattered),
     SCENARIO(atomicity), SCENARIO(pairs), SCENARIO(passive), SCENARIO(locks), SCENARIO(flood), SCENARIO(alignment),
     SCENARIO(pool), SCENARIO(large), SCENARIO(regions), SCENARIO(bad_input), SCENARIO(refusals), SCENARIO(labels),
     SCENARIO(helper), SCENARIO(threads), SCENARIO(two_jobs), SCENARIO(fatal_range), SCENARIO(stray_fence),
     SCENARIO(in_place), SCENARIO(resting), SCENARIO(nesting), SCENARIO(two_nodes), SCENARIO(remote_flood),
     SCENARIO(remote_threads), SCENARIO(zeroes), SCENARIO(unlike_types), SCENARIO(unclosed_fence), SCENARIO(unflushed),
     SCENARIO(remote_unflushed), SCENARIO(remote_mistakes))
