/* Cases for a job on several nodes. */

static int is_near(int pe) { return shmem_team_translate_pe(WORLD, pe, SHMEM_TEAM_SHARED) >= 0; }

/* The shared team is the node. Only its PEs have pointers, but all are accessible. */
static void neighbors(void) {
    static const long fixed = 3;
    static int mine, sum, marks[MOST_PES], in[2000], out[2000];
    int *block = shmem_calloc(1, sizeof *block), local = 0, expected = 0, last = -1;
    MPI_Comm node;
    MPI_Init(NULL, NULL), MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &local), MPI_Finalize();
    CHECK(local < pes && pes <= MOST_PES && shmem_team_n_pes(SHMEM_TEAM_SHARED) == local);
    *block = mine = me, shmem_barrier_all();
    for (int pe = 0; pe < pes; pe++) {
        int *there = shmem_ptr(block, pe), *global = shmem_ptr(&mine, pe);
        CHECK(is_near(pe) ? *there == pe && *global == pe : !there && !global && !shmem_ptr(&fixed, pe));
        CHECK(shmem_pe_accessible(pe) && shmem_addr_accessible(block, pe) && shmem_addr_accessible(&mine, pe));
        CHECK(!shmem_addr_accessible(&local, pe) && shmem_long_g(&fixed, pe) == 3);
        if (is_near(pe)) expected += pe, last = pe;
    }
    CHECK(!shmem_int_sum_reduce(SHMEM_TEAM_SHARED, &sum, &mine, 1) && sum == expected);

    shmem_team_t backwards;
    shmem_ctx_t ctx;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_SHARED, local - 1, -1, local, NULL, 0, &backwards));
    CHECK(!shmem_team_create_ctx(backwards, 0, &ctx) && shmem_team_translate_pe(backwards, 0, WORLD) == last);
    CHECK(shmem_ctx_int_g(ctx, block, 0) == last && shmem_ctx_long_g(ctx, &fixed, 0) == 3);
    shmem_ctx_int_p(ctx, marks + me, 1, 0), shmem_ctx_quiet(ctx);
    in[1999] = me, shmem_barrier_all();
    for (int pe = 0; pe < pes; pe++) CHECK_EQ(marks[pe], me == last && is_near(pe));
    CHECK(!shmem_int_broadcast(backwards, out, in, 2000, 0) && out[1999] == last);
}

/* Long and strided transfers, in both directions and with strides of either sign. */
static void long_transfers(void) {
    enum { LEN = 300001 };
    int *block = shmem_malloc(LEN * sizeof *block), *mine = malloc(LEN * sizeof *mine), *back = malloc(LEN * sizeof *back);
    for (int n = 0; n < LEN; n++) mine[n] = me * LEN + n;
    for (int chained = 0; chained < 2; chained++) {
        if (chained) shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, NULL, 0);
        shmem_int_p(block + 5, -1, next), shmem_fence(), shmem_int_put(block, mine, LEN, next), shmem_fence();
        shmem_int_atomic_add(block + LEN - 1, 2, next), shmem_barrier_all();
        for (int n = 0; n < LEN; n++) CHECK_EQ(block[n], previous * LEN + n + 2 * (n == LEN - 1));
        memset(back, 0, LEN * sizeof *back), shmem_int_get_nbi(back, block, LEN, next), shmem_quiet();
        CHECK(!memcmp(back, mine, (LEN - 1) * sizeof *back)), shmem_barrier_all();
        for (int size = 1, count = 3000; count; size *= 40, count /= 20) {
            int stride = size + 1, last = (count - 1) * stride;
            if (last + size > LEN) break;
            shmem_int_ibput(block + last, mine, -stride, size, size, count, next), shmem_barrier_all();
            for (int n = 0; n < count * size; n++) CHECK_EQ(block[last - n / size * stride + n % size], previous * LEN + n);
            memset(back, 0, LEN * sizeof *back), shmem_int_ibget(back, block + last, size, -stride, size, count, next);
            CHECK(!memcmp(back, mine, count * size * sizeof *back)), shmem_barrier_all();
        }
    }
}

/* After a quiet, a third PE sees the data. Without a call, a put arrives at a PE that makes none either. */
static void completion(void) {
    enum { WORDS = 4000 };
    static long flag;
    long *data = shmem_calloc(WORDS, sizeof *data);
    int writer = pes - 1;
    shmem_ctx_t ctx;
    CHECK(!shmem_ctx_create(0, &ctx) && (me > 1 || (is_near(1 - me) && !is_near(writer))));
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, NULL, 0);
    for (long round = 1; round <= 20; round++) {
        if (me == writer) {
            for (int n = 0; n < WORDS; n++) shmem_ctx_long_atomic_inc(ctx, data + n, 0);
            shmem_ctx_quiet(ctx), shmem_long_p(&flag, round, 1);
        }
        while ((me == 1 || me == writer) && __atomic_load_n(&flag, __ATOMIC_ACQUIRE) != round) sched_yield();
        if (me == 1) CHECK_EQ(*(long *)shmem_ptr(data + WORDS - 1, 0), round), shmem_long_atomic_set(&flag, round, writer);
    }
}

/* Atomics from other nodes are atomic against those of the word's own. */
static void contention(void) {
    enum { TIMES = 20000 };
    static long words[2], finished, extra;
    shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, NULL, 0);
    if (is_near(0)) {
        long added = 0;
        for (; shmem_long_atomic_fetch(&finished, 0) < pes - shmem_team_n_pes(SHMEM_TEAM_SHARED); added++)
            shmem_long_atomic_fetch_inc(words, 0), shmem_long_atomic_fetch_inc(words + 1, 0);
        shmem_long_atomic_add(&extra, added, 0);
    } else {
        for (int n = 0; n < 2 * TIMES; n++) shmem_long_atomic_inc(words + n % 2, 0);
        shmem_long_atomic_add(&extra, TIMES, 0), shmem_fence(), shmem_long_atomic_inc(&finished, 0);
        shmem_ctx_session_stop(SHMEM_CTX_DEFAULT);
    }
    shmem_barrier_all();
    CHECK(words[0] == extra && words[1] == extra);
}

static void scatter(void) {
    enum { WORDS = 1000 };
    static long sums[WORDS], copies[WORDS];
    for (int n = 0; n < WORDS; n++) shmem_long_atomic_add(sums + n * 7 % WORDS, 2, next), shmem_long_p(copies + n, n, next);
    shmem_barrier_all();
    for (int n = 0; n < WORDS; n++) CHECK(sums[n] == 2 && copies[n] == n);
}

static void scatter_in_session(void) {
    shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, NULL, 0), scatter();
}

static long peak_kib(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage), usage.ru_maxrss;
}

/* All others flood PE 0, which is outside the library. The second round sends it 28 MiB. */
static void flood(void) {
    enum { WORDS = 1 << 12 };
    static long table[WORDS], finished;
    long before = 0, total = 0;
    CHECK(pes == 8 && (me == 0 || !is_near(0)));
    for (int round = 1, passes = 16; round <= 2; round++, total += passes, passes *= 4) {
        before = peak_kib();
        while (me == 0 && __atomic_load_n(&finished, __ATOMIC_ACQUIRE) < round * (pes - 1)) {}
        if (me > 0) {
            shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, NULL, 0);
            for (int n = 0; n < passes * WORDS; n++) shmem_long_atomic_add(table + n * 37 % WORDS, me, 0);
            shmem_fence(), shmem_long_atomic_inc(&finished, 0), shmem_ctx_session_stop(SHMEM_CTX_DEFAULT);
        }
        shmem_barrier_all();
    }
    for (int n = 0; me == 0 && n < WORDS; n++) CHECK_EQ(table[n], total * pes * (pes - 1) / 2);
    CHECK(me > 0 || peak_kib() - before < 4 << 10);
}
