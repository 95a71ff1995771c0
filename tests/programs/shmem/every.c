/* Calls every function of OpenSHMEM 1.6 and checks what it did. The lists of types are the specification's.
 * With GENERIC the typed calls go through the C11 macros instead. It needs at least three PEs. */
#include "../check.h"
#include <complex.h>
#include <mpp/shmem.h>
#include <mpp/shmemx.h>

#define OLD_STANDARD(X) X(int, int) X(long, long) X(longlong, long long)
#define REALS(X) X(float, float) X(double, double)
#define BITWISE(X) \
    X(uint, unsigned) X(ulong, unsigned long) X(ulonglong, unsigned long long) \
    X(int32, int32_t) X(int64, int64_t) X(uint32, uint32_t) X(uint64, uint64_t)
#define STANDARD(X) OLD_STANDARD(X) BITWISE(X) X(size, size_t) X(ptrdiff, ptrdiff_t)
#define NARROW_MASKS(X) \
    X(uchar, unsigned char) X(ushort, unsigned short) X(int8, int8_t) X(int16, int16_t) X(uint8, uint8_t) X(uint16, uint16_t)
#define MASKS(X) NARROW_MASKS(X) BITWISE(X) X(size, size_t)
#define RMA(X) \
    REALS(X) X(longdouble, long double) X(char, char) X(schar, signed char) X(short, short) NARROW_MASKS(X) STANDARD(X)
#define COMPLEX(X) X(complexf, float complex) X(complexd, double complex)
#define OLD_MASKS(X) X(short, short) OLD_STANDARD(X)
#define OLD_ORDERED(X) OLD_MASKS(X) REALS(X) X(longdouble, long double)

#ifdef GENERIC
#define PLAIN(N, op, ...) shmem_##op(__VA_ARGS__)
#define IN_CTX(N, op, ...) shmem_##op(ctx, __VA_ARGS__)
#else
#define PLAIN(N, op, ...) shmem_##N##_##op(__VA_ARGS__)
#define IN_CTX(N, op, ...) shmem_ctx_##N##_##op(ctx, __VA_ARGS__)
#endif
#define PLAIN_SIZED(N, op, suffix, ...) shmem_##op##N##suffix(__VA_ARGS__)
#define IN_CTX_SIZED(N, op, suffix, ...) shmem_ctx_##op##N##suffix(ctx, __VA_ARGS__)
#define PLAIN_TYPED(N, op, suffix, ...) PLAIN(N, op##suffix, __VA_ARGS__)
#define IN_CTX_TYPED(N, op, suffix, ...) IN_CTX(N, op##suffix, __VA_ARGS__)
/* `ctx` numbers the PEs backwards, so a call that ignored it would reach the wrong one. */
#define PLAIN_NEXT next
#define IN_CTX_NEXT (pes - 1 - next)

#define WORLD SHMEM_TEAM_WORLD
enum { ROOM = 2048 };
static int me, pes, next, previous;
static shmem_ctx_t ctx;
static void *source, *dest;
static uint64_t flag;
static long work[SHMEM_SYNC_SIZE];

static unsigned char byte_of(int pe, size_t at) { return (unsigned char)(1 + (pe * 41 + at) % 250); }

static void settle(void) {
    shmem_ctx_quiet(ctx);
    shmem_barrier_all();
}

static void reset(void) {
    settle();
    for (size_t at = 0; at < ROOM; at++) ((unsigned char *)source)[at] = byte_of(me, at);
    memset(dest, 0, ROOM);
    flag = 0;
    settle();
}

/* `dest` holds `count` blocks of `block` elements from a PE's `source`, with these strides, and nothing else. */
static void arrived(int line, int pe, size_t size, size_t to, size_t from, size_t block, size_t count, int signal) {
    unsigned char expected[ROOM] = {0};
    for (size_t n = 0; n < count; n++)
        for (size_t at = 0; at < block * size; at++) expected[n * to * size + at] = byte_of(pe, n * from * size + at);
    settle();
    check_equal(memcmp(dest, expected, ROOM), 0, "the difference", __FILE__, line);
    check_equal(shmem_signal_fetch(&flag), signal, "the signal", __FILE__, line);
    reset();
}
#define ARRIVED(...) arrived(__LINE__, __VA_ARGS__)

#define CONTIGUOUS(CALL, pe, N, T, size) \
    CALL(N, put, , (T *)dest, source, 3, pe), ARRIVED(previous, size, 1, 1, 1, 3, 0); \
    CALL(N, put, _nbi, (T *)dest, source, 4, pe), ARRIVED(previous, size, 1, 1, 1, 4, 0); \
    CALL(N, get, , (T *)dest, source, 5, pe), ARRIVED(next, size, 1, 1, 1, 5, 0); \
    CALL(N, get, _nbi, (T *)dest, source, 6, pe), ARRIVED(next, size, 1, 1, 1, 6, 0); \
    CALL(N, put, _signal, (T *)dest, source, 2, &flag, 7, SHMEM_SIGNAL_SET, pe), ARRIVED(previous, size, 1, 1, 1, 2, 7); \
    flag = 1, settle(); \
    CALL(N, put, _signal_nbi, (T *)dest, source, 1, &flag, 8, SHMEM_SIGNAL_ADD, pe), ARRIVED(previous, size, 1, 1, 1, 1, 9);
#define STRIDED(CALL, pe, N, T, size) \
    CALL(N, iput, , (T *)dest, source, 2, 3, 4, pe), ARRIVED(previous, size, 2, 3, 1, 4, 0); \
    CALL(N, iget, , (T *)dest, source, 3, 2, 4, pe), ARRIVED(next, size, 3, 2, 1, 4, 0); \
    CALL(N, ibput, , (T *)dest, source, 4, 5, 3, 2, pe), ARRIVED(previous, size, 4, 5, 3, 2, 0); \
    CALL(N, ibget, , (T *)dest, source, 5, 4, 2, 3, pe), ARRIVED(next, size, 5, 4, 2, 3, 0);
#define SCALAR(WAY, N, T) \
    WAY(N, p, (T *)dest + 1, (T)(-2.5L * ((T)-1 < 1 ? 1 : -1) + me), WAY##_NEXT), settle(); \
    CHECK(((T *)dest)[0] == 0 && ((T *)dest)[2] == 0); \
    CHECK(((T *)dest)[1] == (T)(-2.5L * ((T)-1 < 1 ? 1 : -1) + previous)); \
    CHECK(WAY(N, g, (const T *)dest + 1, WAY##_NEXT) == (T)(-2.5L * ((T)-1 < 1 ? 1 : -1) + me)); \
    reset();
#define TRANSFERS_BY(WAY, N, T) \
    CONTIGUOUS(WAY##_TYPED, WAY##_NEXT, N, T, sizeof(T)) STRIDED(WAY##_TYPED, WAY##_NEXT, N, T, sizeof(T)) SCALAR(WAY, N, T)
#define TRANSFERS(N, T) TRANSFERS_BY(PLAIN, N, T) TRANSFERS_BY(IN_CTX, N, T)
#define SIZED_BY(WAY, N) CONTIGUOUS(WAY##_SIZED, WAY##_NEXT, N, void, N / 8) STRIDED(WAY##_SIZED, WAY##_NEXT, N, void, N / 8)
#define SIZED(N) SIZED_BY(PLAIN, N) SIZED_BY(IN_CTX, N)

static void transfers(void) {
    RMA(TRANSFERS)
    SIZED(8) SIZED(16) SIZED(32) SIZED(64) SIZED(128)
    CONTIGUOUS(PLAIN_SIZED, PLAIN_NEXT, mem, void, 1) CONTIGUOUS(IN_CTX_SIZED, IN_CTX_NEXT, mem, void, 1)
    shmem_signal_set(&flag, 5, next), shmem_fence(), shmem_signal_add(&flag, 2, next), ARRIVED(0, 0, 0, 0, 0, 0, 7);
#ifdef GENERIC
    shmem_signal_set(ctx, &flag, 4, IN_CTX_NEXT), shmem_ctx_fence(ctx), shmem_signal_add(ctx, &flag, 2, IN_CTX_NEXT);
#else
    shmem_ctx_signal_set(ctx, &flag, 4, IN_CTX_NEXT), shmem_ctx_fence(ctx), shmem_ctx_signal_add(ctx, &flag, 2, IN_CTX_NEXT);
#endif
    CHECK_EQ(shmem_signal_wait_until(&flag, SHMEM_CMP_GT, 4), 6);
    reset();
}

/* Copies from the next PE. Within a node it makes no call that would issue the chains. */
static void *look(void *copy, const void *symmetric, size_t len) {
    void *there = shmem_ptr(symmetric, next);
    if (there) memcpy(copy, there, len);
    else shmem_getmem(copy, symmetric, len, next);
    return copy;
}

/* The next PE's word starts as 12, and ends as `after`. Its neighbors stay as they are. */
#define ON_WORD(T, step, after) \
    { \
        T *word = (T *)dest + 1, there[] = {1, 12, 1}, old = 0; \
        shmem_putmem(dest, there, sizeof there, next), shmem_quiet(); \
        step; \
        shmem_ctx_quiet(ctx), shmem_quiet(), (void)old; \
        look(there, dest, sizeof there); \
        CHECK(there[1] == (after) && there[0] == 1 && there[2] == 1); \
    }
#define UPDATE(WAY, N, T, op, after, ...) ON_WORD(T, WAY(N, op, word, ##__VA_ARGS__, WAY##_NEXT), after)
#define FETCH(WAY, N, T, op, after, ...) ON_WORD(T, CHECK(WAY(N, op, word, ##__VA_ARGS__, WAY##_NEXT) == 12), after)
#define FETCHES(WAY, N, T, op, after, ...) \
    FETCH(WAY, N, T, op, after, ##__VA_ARGS__) \
    ON_WORD(T, WAY(N, op##_nbi, &old, word, ##__VA_ARGS__, WAY##_NEXT); shmem_ctx_quiet(ctx); shmem_quiet(); CHECK(old == 12), after)
#define EXTENDED_BY(WAY, N, T) \
    FETCHES(WAY, N, T, atomic_fetch, 12) FETCHES(WAY, N, T, atomic_swap, (T)-5, -5) UPDATE(WAY, N, T, atomic_set, 6, 6)
#define STANDARD_BY(WAY, N, T) \
    FETCHES(WAY, N, T, atomic_compare_swap, 3, 12, 3) FETCH(WAY, N, T, atomic_compare_swap, 12, 11, 3) \
    FETCHES(WAY, N, T, atomic_fetch_inc, 13) UPDATE(WAY, N, T, atomic_inc, 13) \
    FETCHES(WAY, N, T, atomic_fetch_add, (T)-8, -20) UPDATE(WAY, N, T, atomic_add, 17, 5)
#define BITWISE_BY(WAY, N, T) \
    FETCHES(WAY, N, T, atomic_fetch_and, 8, 10) UPDATE(WAY, N, T, atomic_and, 8, 10) \
    FETCHES(WAY, N, T, atomic_fetch_or, 14, 10) UPDATE(WAY, N, T, atomic_or, 14, 10) \
    FETCHES(WAY, N, T, atomic_fetch_xor, 6, 10) UPDATE(WAY, N, T, atomic_xor, 6, 10)
#define EXTENDED_ATOMICS(N, T) EXTENDED_BY(PLAIN, N, T) EXTENDED_BY(IN_CTX, N, T)
#define STANDARD_ATOMICS(N, T) STANDARD_BY(PLAIN, N, T) STANDARD_BY(IN_CTX, N, T)
#define BITWISE_ATOMICS(N, T) BITWISE_BY(PLAIN, N, T) BITWISE_BY(IN_CTX, N, T)
#define OLD_EXTENDED_ATOMICS(N, T) FETCH(PLAIN, N, T, fetch, 12) FETCH(PLAIN, N, T, swap, 5, 5) UPDATE(PLAIN, N, T, set, 6, 6)
#define OLD_STANDARD_ATOMICS(N, T) \
    FETCH(PLAIN, N, T, cswap, 3, 12, 3) FETCH(PLAIN, N, T, finc, 13) UPDATE(PLAIN, N, T, inc, 13) \
    FETCH(PLAIN, N, T, fadd, 17, 5) UPDATE(PLAIN, N, T, add, 17, 5)

static void atomics(void) {
    REALS(EXTENDED_ATOMICS) STANDARD(EXTENDED_ATOMICS) STANDARD(STANDARD_ATOMICS) BITWISE(BITWISE_ATOMICS)
    REALS(OLD_EXTENDED_ATOMICS) OLD_STANDARD(OLD_EXTENDED_ATOMICS) OLD_STANDARD(OLD_STANDARD_ATOMICS)
    reset();
}

/* Minus one is the least of a signed type and the greatest of an unsigned one. */
#define WAIT(N, T) \
    *(T *)dest = (T)-1; \
    PLAIN(N, wait_until, (T *)dest, (T)-1 < 1 ? SHMEM_CMP_LT : SHMEM_CMP_GT, 1); \
    CHECK_EQ(PLAIN(N, test, (T *)dest, SHMEM_CMP_LE, 1), (T)-1 < 1); \
    CHECK_EQ(PLAIN(N, test, (T *)dest, SHMEM_CMP_GE, 1), !((T)-1 < 1));
#define WAITS(N, T) \
    { \
        T *words = dest, values[] = {4, 0, 6}; \
        size_t found[3]; \
        const int middle_out[] = {0, 1, 0}; \
        words[0] = 4, words[1] = 5, words[2] = 6; \
        PLAIN(N, wait_until_all, words, 3, middle_out, SHMEM_CMP_NE, 5); \
        PLAIN(N, wait_until_all_vector, words, 3, middle_out, SHMEM_CMP_EQ, values); \
        CHECK_EQ(PLAIN(N, wait_until_any, words, 3, NULL, SHMEM_CMP_EQ, 6), 2); \
        CHECK_EQ(PLAIN(N, wait_until_any_vector, words, 3, NULL, SHMEM_CMP_NE, values), 1); \
        CHECK(PLAIN(N, wait_until_some, words, 3, found, NULL, SHMEM_CMP_GT, 4) == 2 && found[0] + found[1] == 3); \
        CHECK(PLAIN(N, wait_until_some_vector, words, 3, found, NULL, SHMEM_CMP_GT, values) == 1 && found[0] == 1); \
        CHECK(PLAIN(N, test_all, words, 3, NULL, SHMEM_CMP_GE, 4) && !PLAIN(N, test_all, words, 3, NULL, SHMEM_CMP_LT, 6)); \
        CHECK(!PLAIN(N, test_all_vector, words, 3, NULL, SHMEM_CMP_EQ, values)); \
        CHECK(PLAIN(N, test_any, words, 3, middle_out, SHMEM_CMP_EQ, 5) == SIZE_MAX); \
        CHECK_EQ(PLAIN(N, test_any_vector, words, 3, NULL, SHMEM_CMP_GT, values), 1); \
        CHECK_EQ(PLAIN(N, test_some, words, 3, found, NULL, SHMEM_CMP_LT, 4), 0); \
        CHECK(PLAIN(N, test_some_vector, words, 3, found, NULL, SHMEM_CMP_EQ, values) == 2 && found[0] + found[1] == 2); \
    }
#define OLD_WAIT(N, T) \
    reset(), shmem_##N##_p(dest, 3, next), shmem_##N##_wait(dest, 0), CHECK_EQ(*(T *)dest, 3);

static void waits(void) {
    STANDARD(WAIT) WAIT(short, short) WAIT(ushort, unsigned short) STANDARD(WAITS) OLD_MASKS(OLD_WAIT)
    reset(), shmem_long_p(dest, 3, next), shmem_wait(dest, 0), CHECK_EQ(*(long *)dest, 3);
    reset(), shmem_long_p(dest, 4, next), (shmem_wait_until)(dest, SHMEM_CMP_EQ, 4), CHECK_EQ(*(long *)dest, 4);
    reset();
}

enum Movement { BROADCAST, OLD_BROADCAST, COLLECT, FCOLLECT, ALLTOALL, ALLTOALLS };

/* Each moves 2 elements of each PE, but a collect one more than the PE's number. The root is 1. */
static void moved(int line, enum Movement movement, size_t size) {
    unsigned char expected[ROOM] = {0};
    size_t to = 0;
    for (int pe = 0; pe < pes; pe++) {
        if (movement <= OLD_BROADCAST && (pe != 1 || (movement == OLD_BROADCAST && me == 1))) continue;
        for (int n = 0; n < (movement == COLLECT ? pe + 1 : 2); n++, to += movement == ALLTOALLS ? 2 : 1) {
            size_t from = movement < ALLTOALL ? n : (2 * me + n) * (movement == ALLTOALLS ? 3 : 1);
            for (size_t at = 0; at < size; at++) expected[to * size + at] = byte_of(pe, from * size + at);
        }
    }
    check_equal(memcmp(dest, expected, ROOM), 0, "the difference", __FILE__, line);
    reset();
}
#define MOVES_BY(CALL, N, T, size) \
    CHECK(!CALL(N, broadcast, , WORLD, (T *)dest, source, 2, 1)), moved(__LINE__, BROADCAST, size); \
    CHECK(!CALL(N, collect, , WORLD, (T *)dest, source, me + 1)), moved(__LINE__, COLLECT, size); \
    CHECK(!CALL(N, fcollect, , WORLD, (T *)dest, source, 2)), moved(__LINE__, FCOLLECT, size); \
    CHECK(!CALL(N, alltoall, , WORLD, (T *)dest, source, 2)), moved(__LINE__, ALLTOALL, size); \
    CHECK(!CALL(N, alltoalls, , WORLD, (T *)dest, source, 2, 3, 2)), moved(__LINE__, ALLTOALLS, size);
#define MOVES(N, T) MOVES_BY(PLAIN_TYPED, N, T, sizeof(T))
#define OLD_MOVES(N) \
    shmem_broadcast##N(dest, source, 2, 1, 0, 0, pes, work), moved(__LINE__, OLD_BROADCAST, N / 8); \
    shmem_collect##N(dest, source, me + 1, 0, 0, pes, work), moved(__LINE__, COLLECT, N / 8); \
    shmem_fcollect##N(dest, source, 2, 0, 0, pes, work), moved(__LINE__, FCOLLECT, N / 8); \
    shmem_alltoall##N(dest, source, 2, 0, 0, pes, work), moved(__LINE__, ALLTOALL, N / 8); \
    shmem_alltoalls##N(dest, source, 2, 3, 2, 0, 0, pes, work), moved(__LINE__, ALLTOALLS, N / 8);

/* The second element is `GIVEN` on the first three PEs, and neutral on the others. */
#define REDUCED(T, call, neutral, first, expected) \
    { \
        T *in = source, *out = dest, given[] = {first, 6, 3}; \
        in[0] = 0, in[1] = me < 3 ? given[me] : (T)(neutral), out[0] = out[1] = out[2] = 9; \
        settle(), call; \
        CHECK(out[0] == 0 && out[1] == (T)(expected) && out[2] == 9); \
    }
#define ON_TEAM(N, op) CHECK(!PLAIN(N, op##_reduce, WORLD, out, in, 2))
#define ON_SET(N, op) shmem_##N##_##op##_to_all(out, in, 2, 0, 0, pes, out + 8, work)
#define MASK_BY(ON, N, T) REDUCED(T, ON(N, and), 7, 7, 2) REDUCED(T, ON(N, or), 0, 8, 15) REDUCED(T, ON(N, xor), 0, 7, 2)
#define ORDER_BY(ON, N, T) \
    REDUCED(T, ON(N, max), 4, -1, (T)-1 < 1 ? 6 : -1) REDUCED(T, ON(N, min), 4, -1, (T)-1 < 1 ? -1 : 3)
#define SUM_BY(ON, N, T) REDUCED(T, ON(N, sum), 0, 2, 11) REDUCED(T, ON(N, prod), 1, 2, 36)
#define MASK(N, T) MASK_BY(ON_TEAM, N, T)
#define ORDER(N, T) ORDER_BY(ON_TEAM, N, T)
#define SUM(N, T) \
    SUM_BY(ON_TEAM, N, T) \
    REDUCED(T, CHECK(!PLAIN(N, sum_inscan, WORLD, out, in, 2)), 0, 2, me == 0 ? 2 : me == 1 ? 8 : 11) \
    REDUCED(T, CHECK(!PLAIN(N, sum_exscan, WORLD, out, in, 2)), 0, 2, me == 0 ? 0 : me == 1 ? 2 : me == 2 ? 8 : 11)
#define OLD_MASK(N, T) MASK_BY(ON_SET, N, T)
#define OLD_ORDER(N, T) ORDER_BY(ON_SET, N, T)
#define OLD_SUM(N, T) SUM_BY(ON_SET, N, T)

static void collectives(void) {
    RMA(MOVES) MOVES_BY(PLAIN_SIZED, mem, void, 1) OLD_MOVES(32) OLD_MOVES(64)
    MASKS(MASK) RMA(ORDER) RMA(SUM) COMPLEX(SUM)
    OLD_MASKS(OLD_MASK) OLD_ORDERED(OLD_ORDER) OLD_ORDERED(OLD_SUM) COMPLEX(OLD_SUM)
}

#define SYNCHRONISES(call) shmem_signal_add(&flag, 1, next), shmem_quiet(), call, CHECK_EQ(flag, 1), reset();

static void the_rest(void) {
    char name[SHMEM_MAX_NAME_LEN];
    int major, minor, level;
    shmem_info_get_name(name), shmem_info_get_version(&major, &minor), shmem_query_thread(&level);
    CHECK(!strcmp(name, SHMEM_VENDOR_STRING) && !strncmp(name, "rmpi", 4) && major == 1 && minor == 6);
    CHECK(level == SHMEM_THREAD_SERIALIZED && _my_pe() == me && _num_pes() == pes);
    CHECK(shmem_pe_accessible(next) && !shmem_pe_accessible(pes) && !shmem_pe_accessible(-1));
    CHECK(shmem_addr_accessible(&flag, next) && !shmem_addr_accessible(name, next));
    CHECK(shmem_team_ptr(SHMEM_TEAM_SHARED, dest, shmem_team_translate_pe(WORLD, next, SHMEM_TEAM_SHARED)) == shmem_ptr(dest, next));

    reset();
    SYNCHRONISES(shmem_sync_all()) SYNCHRONISES(shmem_team_sync(WORLD)) SYNCHRONISES(shmem_sync(WORLD))
    SYNCHRONISES(shmem_sync(0, 0, pes, work)) SYNCHRONISES(shmem_barrier(0, 0, pes, work))
    shmem_signal_add(&flag, 1, next), shmem_pe_quiet(&next, 1), CHECK_EQ(*(uint64_t *)look(&(uint64_t){0}, &flag, 8), 1);
    shmem_ctx_signal_add(ctx, &flag, 1, IN_CTX_NEXT), shmem_ctx_pe_quiet(ctx, &(int){IN_CTX_NEXT}, 1);
    CHECK_EQ(*(uint64_t *)look(&(uint64_t){0}, &flag, 8), 2);

    long *blocks[] = {shmem_align(256, 8), shmemalign(256, 8), shmalloc(8), shmem_malloc_with_hints(8, SHMEM_MALLOC_ATOMICS_REMOTE)};
    CHECK((uintptr_t)blocks[0] % 256 == 0 && (uintptr_t)blocks[1] % 256 == 0);
    *blocks[2] = 5, *blocks[3] = 6;
    CHECK(*(blocks[2] = shrealloc(blocks[2], 9000)) == 5 && *(blocks[3] = shmem_realloc(blocks[3], 9000)) == 6);
    shfree(blocks[0]), shmem_free(blocks[1]);

    long *lock = shmem_calloc(1, sizeof *lock);
    if (me == 0) shmem_set_lock(lock);
    shmem_barrier_all();
    CHECK(me == 0 || shmem_test_lock(lock) == 1);
    shmem_barrier_all();
    if (me == 0) shmem_clear_lock(lock);

    shmem_team_t row, column, team;
    shmem_team_config_t config = {3};
    CHECK(!shmem_team_split_2d(WORLD, 2, &config, SHMEM_TEAM_NUM_CONTEXTS, &row, NULL, 0, &column));
    CHECK(shmem_team_my_pe(row) == me % 2 && shmem_team_n_pes(column) == (pes + 1 - me % 2) / 2);
    CHECK_EQ(shmem_team_translate_pe(column, me / 2, WORLD), me);
    CHECK(!shmem_team_get_config(column, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 0);
    CHECK(!shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 3);
    shmem_team_destroy(row), shmem_team_destroy(column);
    shmem_ctx_t other;
    CHECK(!shmem_ctx_create(SHMEM_CTX_PRIVATE, &other) && !shmem_ctx_get_team(other, &team) && team == WORLD);
    shmem_ctx_destroy(other);

    shmem_pcontrol(3, "ignored");
    shmem_clear_cache_inv(), shmem_set_cache_inv(), shmem_udcflush();
    shmem_clear_cache_line_inv(dest), shmem_set_cache_line_inv(dest), shmem_udcflush_line(dest);
}

int main(void) {
    int state;
    shmem_team_t backwards;
    shmem_query_initialized(&state), CHECK(!state);
    CHECK(!shmem_init_thread(SHMEM_THREAD_FUNNELED, &state) && state == SHMEM_THREAD_FUNNELED);
    shmem_init(), start_pes(0);
    shmem_query_initialized(&state), CHECK(state);
    me = shmem_my_pe(), pes = shmem_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
    static _Alignas(16) unsigned char global[ROOM];
    source = shmem_malloc(ROOM), dest = global;
    CHECK(!shmem_team_split_strided(WORLD, pes - 1, -1, pes, NULL, 0, &backwards));
    CHECK(!shmem_team_create_ctx(backwards, 0, &ctx));
#ifdef GENERIC
    shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, NULL, 0);
#endif
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, NULL, 0);
    reset(), transfers(), atomics();
    shmem_ctx_session_stop(ctx);
    transfers(), atomics(), waits(), collectives(), the_rest();
    shmem_finalize(), shmem_finalize();
    if (me == 0) puts("all were called"), shmem_global_exit(42);
    return 0;
}
