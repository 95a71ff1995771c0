/* Random programs, from a seed. Sessions must change none of their results. */

enum { SLICE = 6000, MOST_PES = 4, STEPS = 1500, BUFFER = 5000 };

static uint64_t dice;
static size_t below(size_t limit) {
    dice ^= dice << 13, dice ^= dice >> 7, dice ^= dice << 17;
    return (dice >> 11) % limit;
}

/* Every step to another node is a message, so a job on several takes fewer. */
static int fewer(int steps) { return shmem_team_n_pes(SHMEM_TEAM_SHARED) < pes ? steps / 10 : steps; }

/* Whether a PE's slice has these bytes. Within a node it looks without a call that would issue the chains. */
static int holds(const void *slice, int pe, const void *bytes) {
    unsigned char copy[SLICE], *there = shmem_ptr(slice, pe);
    if (!there) shmem_getmem(there = copy, slice, SLICE, pe);
    return !memcmp(there, bytes, SLICE);
}

/* Each PE has a slice of its own on every PE, in the heap and in a global, and a private model of those. */
static _Alignas(8) unsigned char global_slices[MOST_PES][SLICE], model[2][MOST_PES][SLICE];
/* What each step has read or was to write, and what it should have read. */
static _Alignas(8) unsigned char buffers[STEPS][BUFFER], expected[STEPS][BUFFER];
static size_t lengths[STEPS];

#define RANDOM_ATOMIC(N, T) \
    { \
        T *word = (T *)remote, value = (T)below(SIZE_MAX), old, new; \
        memcpy(&old, mirror, sizeof old), new = old; \
        int kind = below(12); \
        switch (kind) { \
        case 0: shmem_ctx_##N##_atomic_set(ctx, word, value, pe), new = value; break; \
        case 1: case 2: case 3: shmem_ctx_##N##_atomic_add(ctx, word, value, pe), new += value; break; \
        case 4: shmem_ctx_##N##_atomic_and(ctx, word, value, pe), new &= value; break; \
        case 5: shmem_ctx_##N##_atomic_or(ctx, word, value, pe), new |= value; break; \
        case 6: case 7: shmem_ctx_##N##_atomic_xor(ctx, word, value, pe), new ^= value; break; \
        case 8: shmem_ctx_##N##_p(ctx, word, value, pe), new = value; break; \
        case 9: shmem_ctx_##N##_atomic_fetch_add_nbi(ctx, (T *)buffer, word, value, pe), new += value; break; \
        case 10: shmem_ctx_##N##_atomic_compare_swap_nbi(ctx, (T *)buffer, word, old, value, pe), new = value; break; \
        default: shmem_ctx_##N##_atomic_fetch_nbi(ctx, (T *)buffer, word, pe); \
        } \
        if (kind >= 9) memcpy(expected[step], &old, lengths[step] = sizeof old); \
        memcpy(mirror, &new, sizeof new); \
    }

static void random_program(uint64_t seed, shmem_ctx_t ctx, int chained, unsigned char *heap) {
    unsigned char *slices[] = {heap + me * SLICE, global_slices[me]};
    memset(heap, 0, sizeof global_slices), memset(global_slices, 0, sizeof global_slices);
    memset(model, 0, sizeof model), memset(lengths, 0, sizeof lengths);
    dice = seed * 0x9e3779b97f4a7c15 + me;
    /* Some programs hit few words, some are mostly atomics, and some hardly ever break a chain. */
    size_t reach = below(2) ? 48 : SLICE, atomic_share = below(2) ? 95 : 40, breaks = below(2) ? 400 : 12, at = 0, len = 0;
    shmem_ctx_session_config_t config = {below(3) ? below(4) : SIZE_MAX};
    shmem_barrier_all();
    if (chained) shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, &config, SHMEM_CTX_SESSION_TOTAL_OPS);
    for (int step = 0, pe = 0, side = 0; step < STEPS; step++) {
        int is_atomic = below(100) < atomic_share, is_wide = below(2);
        if (below(3) == 0 && at + len + 8 <= SLICE) at += len;
        else pe = below(pes), side = below(2), at = below(reach - 7);
        if (is_atomic) len = is_wide ? 8 : 4, at -= at % len;
        else len = 1 + below(below(20) ? 24 : below(2) ? 600 : BUFFER), len = at + len > SLICE ? SLICE - at : len;
        unsigned char *remote = slices[side] + at, *mirror = model[side][pe] + at, *buffer = buffers[step];
        if (is_atomic && is_wide) RANDOM_ATOMIC(uint64, uint64_t)
        else if (is_atomic) RANDOM_ATOMIC(uint32, uint32_t)
        else if (below(4) == 0) {
            shmem_ctx_getmem_nbi(ctx, buffer, remote, len, pe), memcpy(expected[step], mirror, lengths[step] = len);
        } else {
            for (size_t n = 0; n < len; n++) mirror[n] = buffer[n] = below(256);
            if (below(2)) shmem_ctx_putmem_nbi(ctx, remote, buffer, len, pe);
            else shmem_ctx_putmem(ctx, remote, buffer, len, pe), memset(buffer, 0, len);
        }
        if (below(breaks)) continue;
        switch (below(5)) {
        case 0: shmem_ctx_fence(ctx); break;
        case 1: CHECK_EQ(shmem_ctx_uchar_g(ctx, remote, pe), *mirror); break;
        case 2: shmem_ctx_iput8(ctx, remote, "z", 1, 1, 1, pe), *mirror = 'z'; break;
        case 3: shmem_ctx_quiet(ctx), CHECK(holds(slices[side], pe, model[side][pe])); break;
        default:
            shmem_ctx_session_stop(ctx);
            if (chained) shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, NULL, 0);
        }
    }
    shmem_ctx_quiet(ctx);
    for (int step = 0; step < STEPS; step++) CHECK(!memcmp(buffers[step], expected[step], lengths[step]));
    for (int n = 0; n < 2 * pes; n++) CHECK(holds(slices[n % 2], n / 2, model[n % 2][n / 2]));
    shmem_ctx_session_stop(ctx);
    shmem_barrier_all();
}

static void random_programs(void) {
    unsigned char *heap = shmem_malloc(sizeof global_slices);
    shmem_ctx_t own;
    CHECK(pes <= MOST_PES && !shmem_ctx_create(0, &own));
    for (int seed = 1; seed <= fewer(40); seed++)
        for (int chained = 0; chained < 2; chained++) random_program(seed, seed % 2 ? own : SHMEM_CTX_DEFAULT, chained, heap);
}

/* While the previous PE writes rounds in random ways, this one sees no flag before its data. */
static void fence_order(void) {
    enum { WORDS = 40, ROUNDS = 3000 };
    uint64_t *data = shmem_calloc(WORDS * 9, sizeof *data);
    static uint64_t flag, rounds[ROUNDS + 1];
    dice = 77 + me;
    for (uint64_t round = 1, last = fewer(ROUNDS); round <= last; round++) {
        if (below(2)) shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, NULL, 0);
        else if (below(4) == 0) shmem_ctx_session_stop(SHMEM_CTX_DEFAULT);
        rounds[round] = round;
        for (int n = 1; n < WORDS; n++) switch (below(4)) {
            case 0: shmem_uint64_p(data + 9 * n, round, next); break;
            case 1: shmem_uint64_put_nbi(data + 9 * n, rounds + round, 1, next); break;
            case 2: shmem_uint64_atomic_inc(data + 9 * n, next); break;
            default: shmem_uint64_atomic_set(data + 9 * n, round, next);
        }
        shmem_fence();
        shmem_uint64_put_signal(data, &round, 1, &flag, round % 2 ? round : 1, round % 2 ? SHMEM_SIGNAL_SET : SHMEM_SIGNAL_ADD, next);
        shmem_fence();
        uint64_t seen = round % 50 ? shmem_signal_fetch(&flag) : shmem_signal_wait_until(&flag, SHMEM_CMP_GE, round);
        for (int n = 0; n < WORDS; n++) CHECK(__atomic_load_n(data + 9 * n, __ATOMIC_RELAXED) >= seen);
    }
}

/* The timer issues nothing that has been queued for less than this. */
#define SHORTEST_WAIT 1e-3

/* An operation in a session waits in the chain, and each kind of polling sends it on its way. */
static void chains(void) {
    static long word, other, lock;
    static uint64_t signal;
    volatile long *there = shmem_ptr(&word, next);
    MPI_Init(NULL, NULL);
    shmem_ctx_t ctx;
    CHECK(!shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx));
    shmem_ctx_session_start(ctx, 0, NULL, 0);
    shmem_ctx_long_p(ctx, &word, -1, next), CHECK_EQ(*there, -1);
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, NULL, 0);
    shmem_ctx_session_start(ctx, 0, NULL, 0);
    for (int way = 0, flag; way < 14; way++) {
        long copy;
        double start = MPI_Wtime();
        shmem_ctx_long_atomic_inc(ctx, &word, next), CHECK(*there == way - 1 || MPI_Wtime() - start >= SHORTEST_WAIT);
        switch (way) {
        case 0: shmem_long_test(&other, SHMEM_CMP_EQ, 0); break;
        case 1: shmem_long_wait_until(&other, SHMEM_CMP_EQ, 0); break;
        case 2: shmem_long_test_any(&other, 0, NULL, SHMEM_CMP_EQ, 0); break;
        case 3: shmem_long_g(&other, me); break;
        case 4: shmem_long_get(&copy, &other, 1, me); break;
        case 5: shmem_long_atomic_fetch(&other, me); break;
        case 6: shmem_signal_fetch(&signal); break;
        case 7: shmem_set_lock(&lock), shmem_clear_lock(&lock); break;
        case 8: shmem_sync_all(); break;
        case 9: MPI_Barrier(MPI_COMM_WORLD); break;
        case 10: MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE); break;
        case 11: shmem_ctx_fence(ctx); break;
        case 12: MPI_Send(NULL, 0, MPI_INT, me, 1, MPI_COMM_WORLD), MPI_Recv(NULL, 0, MPI_INT, me, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE); break;
        default: shmem_ctx_session_stop(ctx), shmem_ctx_session_stop(ctx);
        }
        CHECK_EQ(*there, way);
    }
    shmem_ctx_session_start(SHMEM_CTX_INVALID, SHMEM_CTX_SESSION_BATCH, NULL, 0), shmem_ctx_quiet(SHMEM_CTX_INVALID);
    /* A put waits only behind something else. */
    volatile long *beside = shmem_ptr(&other, next);
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, NULL, 0), shmem_barrier_all();
    shmem_ctx_long_p(ctx, &other, 1, next), CHECK_EQ(*beside, 1);
    double start = MPI_Wtime();
    shmem_ctx_long_atomic_inc(ctx, &other, next), shmem_ctx_long_p(ctx, &other, 5, next);
    CHECK(*beside == 1 || MPI_Wtime() - start >= SHORTEST_WAIT);
    shmem_ctx_fence(ctx), CHECK_EQ(*beside, 5);
    shmem_ctx_long_atomic_set(ctx, &other, 6, next), CHECK_EQ(*beside, 6);
    /* Updates that all combine still fill the chain. */
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, NULL, 0);
    for (int n = 0; n < 1000; n++) shmem_ctx_long_atomic_inc(ctx, &word, next);
    CHECK(*there > 500);
    shmem_ctx_destroy(ctx), CHECK_EQ(*there, 1013);
    MPI_Finalize();
}

/* A token goes round in sessions, while its holders call nothing, or nothing that concerns its context. */
static void handover(void) {
    static long token, noise;
    shmem_ctx_t ctx;
    CHECK(!shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx));
    for (long round = 1; round <= 12; round++) {
        /* By then the timer has gone to sleep. */
        if (round == 7) shmem_ctx_session_stop(ctx), usleep(100000);
        shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, NULL, 0);
        if (me == 0) shmem_ctx_long_atomic_inc(ctx, &token, next);
        while (__atomic_load_n(&token, __ATOMIC_ACQUIRE) < round) {
            if (round % 3 == 1) shmem_quiet();
            if (round % 3 == 2) shmem_ctx_long_atomic_inc(ctx, &noise, next), usleep(100);
        }
        if (me != 0) shmem_ctx_long_atomic_inc(ctx, &token, next);
    }
    /* The timer and the program take turns at a context, and no update is lost or made twice. */
    for (int n = 0; n < 3000; n++) {
        shmem_ctx_long_atomic_add(ctx, &token, 100, next);
        if (n % 20 == 0) usleep(500);
    }
    shmem_ctx_destroy(ctx), shmem_barrier_all(), CHECK_EQ(token, 300012);
}
