/* OpenSHMEM's behaviour, in cases that the argument names, with commas between them. */
#include "../check.h"
#include <pshmem.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD SHMEM_TEAM_WORLD
static int me, pes, next, previous;

#include "sessions.h"
#include "nodes.h"

static size_t resident(const void *start, size_t len) {
    size_t page = getpagesize(), count = 0;
    unsigned char *map = malloc(len / page);
    CHECK(!mincore((void *)(((uintptr_t)start + page - 1) / page * page), len - page, map));
    for (size_t n = 0; n < len / page - 1; n++) count += map[n] & 1;
    free(map);
    return count * page;
}

static void heap(void) {
    const size_t large = 1 << 30;
    CHECK(!shmem_malloc(0) && !shmem_calloc(0, 8) && !shmem_calloc(SIZE_MAX / 2, 4) && !shmem_realloc(NULL, 0));
    char *block = shmem_malloc(100), *behind = shmem_malloc(1);
    memset(block, 7, 100);
    char *moved = shmem_realloc(block, 5000);
    CHECK(moved != block && moved[99] == 7 && shmem_char_g(moved + 99, next) == 7);
    CHECK(shmem_realloc(moved, 50000) == moved && !shmem_realloc(moved, SIZE_MAX) && moved[0] == 7);
    CHECK(shmem_calloc(100, 1) == block && block[0] == 0 && block[99] == 0);
    CHECK(!shmem_realloc(moved, 0));
    shmem_free(behind), shmem_free(NULL);

    block = shmem_calloc(large, 1);
    CHECK(resident(block, large) < 8 << 20);
    shmem_barrier_all();
    memset(block, 1, 16 << 20), shmem_char_p(block + large - 1, 5, next), shmem_barrier_all();
    CHECK_EQ(block[large - 1], 5);
    shmem_free(block);
    CHECK(resident(block, large) < 8 << 20);
    CHECK(shmem_calloc(large, 1) == block && block[0] == 0 && block[large - 1] == 0);
    CHECK((uintptr_t)shmem_align(2 << 20, 1) % (2 << 20) == 0);
}

static void onto_itself(void) {
    long *block = shmem_calloc(100, sizeof *block);
    for (int n = 0; n < 100; n++) block[n] = n;
    for (int chained = 0; chained < 2; chained++) {
        if (chained) shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, NULL, 0);
        for (int len = 1; len < 100; len += 3) {
            shmem_long_get_nbi(block, block, len, me), shmem_long_put_nbi(block, block, len, me), shmem_quiet();
            shmem_long_put(block, block, len, me), shmem_long_get(block, block, len, me);
            shmem_long_iput(block, block, 1, 1, len, me), shmem_long_ibget(block, block, 4, 4, 3, len / 4, me);
        }
    }
    for (int n = 0; n < 100; n++) CHECK_EQ(block[n], n);
}

static void exhausted(void) {
    CHECK(shmem_malloc(3 << 20) && !shmem_malloc(8 << 20) && !shmem_malloc(9 << 20) && shmem_malloc(100));
}

/* Two PEs in a control group of 256 MiB. */
static void control_group(void) {
    const size_t mib = 1 << 20;
    CHECK(!shmem_malloc(150 * mib));
    for (int round = 0; round < 5; round++) {
        char *block = shmem_malloc(80 * mib);
        CHECK(block && !shmem_calloc(80, mib));
        *block = 7;
        CHECK(!shmem_realloc(block, 160 * mib) && shmem_realloc(block, 100 * mib) == block && *block == 7);
        char *behind = shmem_malloc(8);
        CHECK(behind == block + 100 * mib && !shmem_realloc(block, 101 * mib) && *block == 7);
        shmem_free(behind), shmem_free(block);
    }
}

static void small_job(void) {
    char *block = shmem_malloc(32 << 20);
    CHECK(block && malloc(64 << 20));
    shmem_char_p(block + (31 << 20), 1, next), shmem_barrier_all(), CHECK_EQ(block[31 << 20], 1);
}

static long initialised = 5, set_early;
static char untouched[256 << 20];
static const long constant = 11;

static void globals(void) {
    CHECK(resident(untouched, sizeof untouched) < 8 << 20);
    CHECK(shmem_long_g(&initialised, next) == 5 && shmem_long_g(&set_early, next) == 6);
    CHECK(shmem_char_g(untouched + (100 << 20), next) == 3 && shmem_long_g(&constant, next) == 11);
    CHECK(shmem_ptr(&initialised, me) == &initialised && !shmem_ptr(&(long){0}, next) && !shmem_ptr(&initialised, pes));
    shmem_barrier_all();
    shmem_char_p(untouched + sizeof untouched - 1, 9, next), shmem_barrier_all();
    CHECK_EQ(untouched[sizeof untouched - 1], 9);
}

static int written_by_handler;
static void in_child(void) { written_by_handler = 1; }

static void forks(void) {
    long *block = shmem_calloc(1 << 26, sizeof *block), *last = block + (1 << 26) - 1;
    int gate[2], status;
    initialised = *last = 20;
    CHECK(!pipe(gate));
    pid_t child = fork();
    if (child == 0) {
        CHECK(read(gate[0], &status, 1) == 1 && initialised == 20 && written_by_handler && untouched[100 << 20] == 3);
        CHECK(*last == 20 && block[1 << 20] == 0);
        initialised = *block = 99;
        shmem_finalize();
        exit(0);
    }
    initialised = *last = block[1 << 20] = 21;
    CHECK(write(gate[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(initialised == 21 && *block == 0 && !written_by_handler && resident(untouched, sizeof untouched) < 8 << 20);
    CHECK(system("exit 0") == 0 && resident(block, 8 << 26) < 8 << 20);
    shmem_barrier_all(), CHECK_EQ(shmem_long_g(&initialised, next), 21);
}

static void teams(void) {
    static int mine, sum;
    static long work[SHMEM_SYNC_SIZE];
    shmem_team_t odd, backwards, none;
    mine = me;
    CHECK(!shmem_team_split_strided(WORLD, 1, 2, pes / 2, NULL, 0, &odd) && (odd != SHMEM_TEAM_INVALID) == me % 2);
    CHECK(shmem_team_split_strided(WORLD, 1, 1, pes, NULL, 0, &none) && none == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_split_2d(WORLD, 0, NULL, 0, &none, NULL, 0, &none) && shmem_team_n_pes(none) == -1);
    CHECK_EQ(shmem_team_split_strided(odd, pes / 2 - 1, -1, pes / 2, NULL, 0, &backwards) == 0, me % 2);
    if (me % 2) {
        CHECK(shmem_team_my_pe(backwards) == pes / 2 - 1 - me / 2 && shmem_team_translate_pe(WORLD, 0, odd) == -1);
        CHECK(!shmem_int_broadcast(backwards, &sum, &mine, 1, 0) && sum == pes / 2 * 2 - 1);
        CHECK(!shmem_int_sum_reduce(odd, &mine, &mine, 1) && mine == pes / 2 * (pes / 2));
    } else {
        shmem_int_sum_to_all(&sum, &mine, 1, 0, 1, (pes + 1) / 2, NULL, work);
        CHECK_EQ(sum, (pes + 1) / 2 * ((pes - 1) / 2));
    }
    shmem_team_destroy(backwards), shmem_team_destroy(odd);
    for (int n = 0; n < 200; n++) {
        CHECK(!shmem_team_split_strided(WORLD, 0, 1, pes, NULL, 0, &odd) && !shmem_team_sync(odd));
        shmem_team_destroy(odd);
    }
}

static void long_collectives(void) {
    enum { LEN = 5000 };
    int *in = shmem_malloc(pes * LEN * sizeof *in), *out = shmem_malloc(pes * LEN * sizeof *out);
    shmem_team_t team;
    CHECK(!shmem_team_split_strided(WORLD, pes - 1, -1, pes, NULL, 0, &team));
    int rank = pes - 1 - me;
    for (int n = 0; n < pes * LEN; n++) in[n] = rank * 1000000 + n;
    shmem_int_broadcast(team, out, in, LEN, pes - 1);
    for (int n = 0; n < LEN; n++) CHECK_EQ(out[n], (pes - 1) * 1000000 + n);
    shmem_int_fcollect(team, out, in, LEN);
    for (int n = 0; n < pes * LEN; n++) CHECK_EQ(out[n], n / LEN * 1000000 + n % LEN);
    shmem_int_alltoall(team, out, in, LEN);
    for (int n = 0; n < pes * LEN; n++) CHECK_EQ(out[n], n / LEN * 1000000 + rank * LEN + n % LEN);
    shmem_int_sum_exscan(team, in, in, LEN);
    for (int n = 0; n < LEN; n++) CHECK_EQ(in[n], rank * (rank - 1) / 2 * 1000000 + rank * n);
    CHECK(!shmem_int_collect(team, NULL, NULL, 0) && !shmem_int_alltoalls(team, NULL, NULL, 2, 2, 0));
    CHECK(!shmem_int_broadcast(team, NULL, NULL, 0, 0) && !shmem_int_max_reduce(team, NULL, NULL, 0));
}

static long lock, counter;

static void count_under_lock(int times) {
    for (int n = 0; n < times; n++) {
        if (n % 3) shmem_set_lock(&lock);
        else while (shmem_test_lock(&lock)) {}
        shmem_long_p(&counter, shmem_long_g(&counter, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
}

static void locks(void) {
    shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, NULL, 0);
    count_under_lock(300), shmem_barrier_all();
    CHECK(shmem_long_g(&counter, 0) == 300 * pes && lock == 0);
}

static void waits(void) {
    static int flags[3] = {1, 0, 1}, word;
    int seen = 0;
    for (int n = 0; n < 20; n++) seen |= 1 << shmem_int_wait_until_any(flags, 3, NULL, SHMEM_CMP_EQ, 1);
    CHECK_EQ(seen, 5);
    CHECK(shmem_int_wait_until_any(flags, 1, flags, SHMEM_CMP_EQ, 7) == SIZE_MAX && shmem_int_test_all(NULL, 0, NULL, SHMEM_CMP_EQ, 7));
    if (me == 0) {
        usleep(400000);
        for (int pe = 1; pe < pes; pe++) *(volatile int *)shmem_ptr(&word, pe) = 1;
    } else {
        struct rusage before, after;
        getrusage(RUSAGE_SELF, &before);
        shmem_int_wait_until(&word, SHMEM_CMP_EQ, 1);
        getrusage(RUSAGE_SELF, &after);
        CHECK(after.ru_nvcsw > before.ru_nvcsw);
    }
}

static void *one_thread(void *number) {
    static long totals[2], work[4][SHMEM_SYNC_SIZE], sums[4];
    intptr_t n = (intptr_t)number;
    shmem_ctx_t own;
    CHECK(!shmem_ctx_create(n % 2 ? SHMEM_CTX_PRIVATE : SHMEM_CTX_SERIALIZED, &own));
    shmem_ctx_session_start(own, SHMEM_CTX_SESSION_BATCH, NULL, 0);
    for (int step = 0; step < 5000; step++) {
        if (step % 700 == 0) shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, NULL, 0);
        if (step % 1100 == 0) shmem_ctx_session_stop(SHMEM_CTX_DEFAULT);
        shmem_long_atomic_inc(totals, next), shmem_ctx_long_atomic_inc(own, totals + 1, next);
    }
    shmem_long_wait_until_all(totals, 2, NULL, SHMEM_CMP_EQ, 4 * 5000);
    shmem_ctx_destroy(own);
    count_under_lock(20);
    sums[n] = n, shmem_long_sum_to_all(sums + n, sums + n, 1, 0, 0, pes, NULL, work[n]), CHECK_EQ(sums[n], n * pes);
    return NULL;
}

static void threads(void) {
    pthread_t ids[4];
    for (intptr_t n = 0; n < 4; n++) CHECK(!pthread_create(ids + n, NULL, one_thread, (void *)n));
    for (int n = 0; n < 4; n++) pthread_join(ids[n], NULL);
    shmem_barrier_all(), CHECK_EQ(shmem_long_g(&counter, 0), 80 * pes);
}

/* Threads that a second start has allowed meet on one active set, in another order on each PE. */
static void *sum_in_turn(void *number) {
    static long work[2][SHMEM_SYNC_SIZE], sums[2];
    intptr_t n = (intptr_t)number;
    if (n == me % 2) usleep(100000);
    sums[n] = n, shmem_long_sum_to_all(sums + n, sums + n, 1, 0, 0, pes, NULL, work[n]), CHECK_EQ(sums[n], n * pes);
    return NULL;
}

static void late_threads(void) {
    int level;
    pthread_t id;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level), CHECK_EQ(level, SHMEM_THREAD_MULTIPLE);
    CHECK(!pthread_create(&id, NULL, sum_in_turn, (void *)1));
    sum_in_turn(NULL), pthread_join(id, NULL);
    shmem_finalize();
}

static void again(void) {
    for (int round = 1; round <= 3; round++) {
        long *block = shmem_calloc(1000, sizeof *block);
        CHECK_EQ(block[999], 0), shmem_barrier_all();
        shmem_long_p(block + 999, 1, next), shmem_long_atomic_inc(&counter, next);
        shmem_finalize();
        CHECK_EQ(counter, round);
        shmem_init();
    }
}

/* A PE that waits for a word keeps its messages moving, and OpenSHMEM outlives MPI. */
static void with_mpi(void) {
    enum { LEN = 1 << 20 };
    static int arrived;
    int rank, *data = shmem_calloc(2 * LEN, sizeof *data);
    MPI_Request request;
    MPI_Init(NULL, NULL), MPI_Comm_rank(MPI_COMM_WORLD, &rank), CHECK_EQ(rank, me);
    data[LEN - 1] = me + 1;
    MPI_Isend(data, LEN, MPI_INT, next, 0, MPI_COMM_WORLD, &request);
    if (me == 0) shmem_int_wait_until(&arrived, SHMEM_CMP_EQ, 1);
    MPI_Recv(data + LEN, LEN, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    shmem_int_atomic_set(&arrived, 1, previous);
    MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Finalize();
    CHECK_EQ(shmem_int_g(data + 2 * LEN - 1, next), me + 1);
}

static void stuck(void) { shmem_long_wait_until(&initialised, SHMEM_CMP_GT, 7); }

static void *stuck_on_lock(void *unused) { return shmem_set_lock(&lock), unused; }

/* PE 0 holds a lock and waits in a team, while PE 1 has a thread that waits for the lock and one for a word. */
static void stuck_threads(void) {
    int level;
    pthread_t id;
    shmem_team_t team;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level);
    if (me == 0) shmem_set_lock(&lock);
    shmem_team_split_strided(WORLD, 1, -1, 2, NULL, 0, &team);
    if (me == 0) shmem_team_sync(team);
    CHECK(!pthread_create(&id, NULL, stuck_on_lock, NULL));
    stuck();
}

static void done_early(void) {
    if (me == pes - 1) printf("found it"), shmem_global_exit(0);
    pause();
}

static int profiled_fences;
void shmem_fence(void) { profiled_fences++, pshmem_fence(); }
static void profiled(void) { shmem_fence(), shmem_quiet(), shmem_barrier_all(), CHECK_EQ(profiled_fences, 1); }

/* PE 1 does something wrong while the others wait. */
static void misuse(const char *what) {
    long local = 0, *block = shmem_malloc(64);
    shmem_ctx_t ctx;
    shmem_ctx_create(0, &ctx), shmem_ctx_destroy(ctx);
    if (!strcmp(what, "sizes")) shmem_malloc(100 + me);
    if (!strcmp(what, "lonely") && me == 1) shmem_malloc(100);
    if (!strcmp(what, "roots")) shmem_broadcastmem(WORLD, untouched, untouched + 9000, 8000, me);
    if (!strcmp(what, "lengths")) shmem_fcollectmem(WORLD, untouched + 9000, untouched, 8000 + me);
    if (me != 1 && !strcmp(what, "crash")) pause();
    if (me != 1) return;
    printf("%p %p\n", (void *)&local, (void *)block);
    if (!strcmp(what, "address")) shmem_long_p(&local, 1, 0);
    if (!strcmp(what, "pe")) shmem_double_atomic_swap((double *)block, 1, pes);
    if (!strcmp(what, "chained")) shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, NULL, 0), shmem_long_atomic_inc(block, -1);
    if (!strcmp(what, "length")) shmem_get64(block, block, SIZE_MAX / 4, 0);
    if (!strcmp(what, "stride")) shmem_long_iput(block, block, -1, 1, 2, 0);
    if (!strcmp(what, "alignment")) shmem_int_atomic_add((int *)((char *)block + 2), 1, 0);
    if (!strcmp(what, "constant")) shmem_long_put((long *)&constant, &local, 1, 0);
    if (!strcmp(what, "wait")) shmem_long_wait_until(&local, SHMEM_CMP_EQ, 1);
    if (!strcmp(what, "context")) shmem_ctx_long_p(ctx, block, 1, 0);
    if (!strcmp(what, "exit")) shmem_global_exit(3);
    if (!strcmp(what, "free")) shmem_free(block + 1);
    if (!strcmp(what, "lock")) shmem_clear_lock(&lock);
    if (!strcmp(what, "set")) shmem_barrier(0, 0, 1, block);
    if (!strcmp(what, "crash")) alarm(1), shmem_long_wait_until(&counter, SHMEM_CMP_EQ, 1);
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } cases[] = {
#define CASE(name) {#name, name}
        CASE(random_programs), CASE(fence_order), CASE(chains), CASE(handover), CASE(heap), CASE(exhausted), CASE(control_group),
        CASE(small_job),
        CASE(globals), CASE(forks), CASE(teams), CASE(long_collectives), CASE(locks), CASE(waits), CASE(threads),
        CASE(again), CASE(with_mpi), CASE(profiled), CASE(stuck), CASE(stuck_threads), CASE(late_threads),
        CASE(onto_itself), CASE(done_early), CASE(neighbors), CASE(long_transfers), CASE(completion),
        CASE(contention), CASE(scatter), CASE(scatter_in_session), CASE(flood),
    };
    int level, ran = 0;
    CHECK(argc > 1);
    if (!strcmp(argv[1], "early")) shmem_long_p(&counter, 1, 0);
    if (!strcmp(argv[1], "old_style")) {
        /* The exit finalizes. */
        start_pes(0), start_pes(0), shmem_long_inc(&counter, 0);
        return 0;
    }
    set_early = 6, untouched[100 << 20] = 3;
    pthread_atfork(NULL, NULL, in_child);
    if (!strcmp(argv[1], "threads")) shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level);
    else shmem_init();
    me = shmem_my_pe(), pes = shmem_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
    for (char *name = strtok(argv[1], ","); name; name = strtok(NULL, ",")) {
        if (ran) shmem_barrier_all(), shmem_ctx_session_stop(SHMEM_CTX_DEFAULT), ran = 0;
        for (size_t n = 0; n < sizeof cases / sizeof *cases; n++)
            if (!strcmp(name, cases[n].name)) cases[n].run(), ran = 1;
        if (!ran) {
            misuse(name);
            break;
        }
    }
    shmem_finalize();
    return !ran;
}
