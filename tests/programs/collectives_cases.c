/* Single cases of collectives. The argument names one. */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "collective.h"

#define WORLD MPI_COMM_WORLD

static int rank, size;

static void check_sum(MPI_Comm comm, int value) {
    int sum = value + rank;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, value * size + size * (size - 1) / 2);
}

/* More are under way than a board has slots or banks. */
static void outstanding(void) {
    enum { MANY = 300, N = 100 };
    static int data[MANY][N];
    MPI_Request requests[MANY];
    for (int k = 0; k < MANY; k++) {
        if (rank == 0) fill(data[k], 1, N, 0, k);
        MPI_Ibcast(data[k], k % 2 ? N : 1, MPI_INT, 0, WORLD, &requests[k]);
    }
    check_sum(WORLD, 1);
    for (int k = MANY - 1; k >= 0; k--) {
        MPI_Wait(&requests[k], MPI_STATUS_IGNORE);
        CHECK_BLOCK(data[k], 1, k % 2 ? N : 1, 0, k);
    }
}

/* The root is far ahead, and then far behind, so that each side sleeps and must be woken. */
static void uneven(void) {
    int data[1000];
    for (int k = 0; k < 200; k++) {
        if (k % 100 == 10 && (rank == 0) == (k > 100)) usleep(30000);
        if (rank == 0) fill(data, 1, 1000, 0, k);
        MPI_Bcast(data, 1000, MPI_INT, 0, WORLD);
        CHECK_BLOCK(data, 1, 1000, 0, k);
    }
}

/* mpi4py's stand-in for MPIX_Comm_iagree is used like this. */
static void barrier_beside_a_nonblocking_sum(void) {
    int one = 1, sum = 0;
    MPI_Request request;
    if (rank > 0) MPI_Barrier(WORLD);
    MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
    if (rank == 0) MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(sum, size);
}

static void barrier(void) {
    barrier_beside_a_nonblocking_sum();
    MPI_Request request;
    for (int late = 0; late < 2 * size; late++) {
        int done, last = late % size;
        if (rank == last) {
            for (int r = 1; r < size; r++) MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, late, WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Ibarrier(WORLD, &request);
        if (rank != last) {
            for (int k = 0; k < 20; k++) MPI_Test(&request, &done, MPI_STATUS_IGNORE), CHECK(!done);
            MPI_Send(NULL, 0, MPI_INT, last, late, WORLD);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void persistent(void) {
    int value = 0, sum, largest;
    MPI_Request requests[2];
    MPI_Allreduce_init(&value, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Allreduce_init(&value, &largest, 1, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, &requests[1]);
    for (int k = 0; k < 20; k++) {
        value = k + rank;
        MPI_Start(&requests[rank % 2]), MPI_Start(&requests[!(rank % 2)]);
        check_sum(WORLD, k);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_EQ(sum, k * size + size * (size - 1) / 2), CHECK_EQ(largest, k + size - 1);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

static void many(void) {
    enum { MANY = 20000 };
    static MPI_Comm comms[MANY];
    for (int k = 0; k < MANY; k++) MPI_Comm_dup(WORLD, &comms[k]);
    for (int k = 0; k < 5 * MANY; k++) check_sum(comms[k % MANY], k);
    for (int k = 0; k < MANY; k++) MPI_Comm_free(&comms[k]);
}

/* Ten communicators live one after another, each long enough to want a board. */
static void succession(void) {
    for (int k = 0; k < 10; k++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        for (int i = 0; i < 6; i++) check_sum(comm, i);
        MPI_Comm_free(&comm);
        MPI_Sendrecv(NULL, 0, MPI_INT, !rank, 0, NULL, 0, MPI_INT, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

enum { LONG_ELEMENT = 20000 };

static void add_long_elements(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count * LONG_ELEMENT; i++) ((int *)right)[i] += ((int *)left)[i];
}

/* One element is longer than a bank. */
static void long_elements(void) {
    MPI_Datatype type;
    MPI_Op op;
    MPI_Type_contiguous(LONG_ELEMENT, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Op_create(add_long_elements, 1, &op);
    int *data = untouched(LONG_ELEMENT * size);
    for (int k = 0; k < 6; k++) {
        fill(data, 1, LONG_ELEMENT * size, 0, k);
        if (k % 2) MPI_Allreduce(MPI_IN_PLACE, data, size, type, op, WORLD);
        else MPI_Reduce_scatter_block(MPI_IN_PLACE, data, 1, type, op, WORLD);
        for (int i = 0; i < LONG_ELEMENT; i++) CHECK_EQ(data[i], size * item(0, k, i + (k % 2 ? 0 : rank * LONG_ELEMENT)));
        check_sum(WORLD, k);
    }
}

/* Between nodes, each leader takes care of a slice of so much. The root's buffer cannot be written. */
static void long_vectors(void) {
    enum { N = 140001 };
    int *data = mmap(NULL, N * sizeof *data, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int root = 0; root < size; root += 2) {
        if (rank == root) fill(data, 1, N, 0, root), mprotect(data, N * sizeof *data, PROT_READ);
        MPI_Bcast(data, N, MPI_INT, root, WORLD);
        mprotect(data, N * sizeof *data, PROT_READ | PROT_WRITE);
        MPI_Allreduce(MPI_IN_PLACE, data, N, MPI_INT, MPI_MIN, WORLD);
        CHECK_BLOCK(data, 1, N, 0, root);
    }
}

/* The blocks with the last rank are long, so that the others copy few at a time. */
static void long_in_place(void) {
    enum { LONG = 1 << 20, SHORT = 10 };
    int counts[size], starts[size], *data = malloc((size_t)size * LONG * sizeof *data);
    struct rusage before, after;
    for (int other = 0; other < size; other++) {
        counts[other] = rank == size - 1 || other == size - 1 ? LONG : SHORT, starts[other] = other * LONG;
        for (int at = 0; at < counts[other]; at++) data[starts[other] + at] = at + 100 * rank + other;
    }
    getrusage(RUSAGE_SELF, &before);
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, MPI_INT, data, counts, starts, MPI_INT, WORLD);
    getrusage(RUSAGE_SELF, &after);
    CHECK(after.ru_maxrss - before.ru_maxrss < 32 << 10);
    for (int other = 0; other < size; other++)
        for (int at = 0; at < counts[other]; at++) CHECK_EQ(data[starts[other] + at], at + 100 * other + rank);
}

static void large_counts(void) {
    int *out = untouched(size), *in = untouched(size);
    MPI_Count counts[size];
    MPI_Aint displs[size];
    for (int r = 0; r < size; r++) counts[r] = 1, displs[r] = r, out[r] = item(rank, r, 0);
    MPI_Alltoallv_c(out, counts, displs, MPI_INT, in, counts, displs, MPI_INT, WORLD);
    for (int r = 0; r < size; r++) CHECK_EQ(in[r], item(r, rank, 0));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_FAILS(MPI_Allgather_c(out, 1, MPI_INT, in, (MPI_Count)1 << 62, MPI_INT, WORLD), MPI_ERR_COUNT);
}

static void bad_arguments(void) {
    int data[8] = {0}, other[8], counts[] = {1, -1}, displs[] = {0, 1};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_FAILS(MPI_Bcast(data, 1, MPI_INT, size, WORLD), MPI_ERR_ROOT);
    CHECK_FAILS(MPI_Bcast(data, 1, MPI_INT, MPI_ROOT, WORLD), MPI_ERR_ROOT);
    CHECK_FAILS(MPI_Bcast(data, -1, MPI_INT, 0, WORLD), MPI_ERR_COUNT);
    CHECK_FAILS(MPI_Bcast(NULL, 1, MPI_INT, 0, WORLD), MPI_ERR_BUFFER);
    CHECK_FAILS(MPI_Bcast(data, 1, MPI_DATATYPE_NULL, 0, WORLD), MPI_ERR_TYPE);
    CHECK_FAILS(MPI_Allreduce(data, data, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER);
    CHECK_FAILS(MPI_Allreduce(data, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER);
    CHECK_FAILS(MPI_Allreduce(data, other, 1, MPI_FLOAT, MPI_BAND, WORLD), MPI_ERR_OP);
    CHECK_FAILS(MPI_Allreduce(data, other, 1, MPI_INT, MPI_REPLACE, WORLD), MPI_ERR_OP);
    CHECK_FAILS(MPI_Allgatherv(data, 1, MPI_INT, other, counts, displs, MPI_INT, WORLD), MPI_ERR_COUNT);
    CHECK_FAILS(MPI_Allgatherv(data, 1, MPI_INT, other, NULL, displs, MPI_INT, WORLD), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Neighbor_allgather(data, 1, MPI_INT, other, 1, MPI_INT, WORLD), MPI_ERR_TOPOLOGY);
    /* A call that one rank is refused takes no place in the order. */
    if (rank == 0) CHECK_FAILS(MPI_Gather(data, 1, MPI_INT, data, 1, MPI_INT, 0, WORLD), MPI_ERR_BUFFER);
    check_sum(WORLD, 1);
}

/* The first rounds go by messages, and the later ones on boards. */
static void mismatched_lengths(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int k = 0; k < 8; k++) {
        int sent = k < 4 ? 10 : 100000, room = k % 2 ? sent + 1 : 3, *data = untouched(sent + 1);
        if (rank == 0) fill(data, 1, sent, 0, 0);
        int error = class_of(MPI_Bcast(data, rank == 0 ? sent : room, MPI_INT, 0, WORLD));
        CHECK(rank == 0 ? error == MPI_SUCCESS : error == MPI_ERR_TRUNCATE || error == MPI_ERR_NOT_SAME);
        if (rank != 0) CHECK_EQ(data[room], UNTOUCHED);
        error = class_of(MPI_Allreduce(MPI_IN_PLACE, data, rank == size - 1 ? 2 : 1, MPI_INT, MPI_MAX, WORLD));
        CHECK(error == MPI_ERR_TRUNCATE || error == MPI_ERR_NOT_SAME);
        check_sum(WORLD, k);
        free(data);
    }
}

/* The last rank's sum is short, or longer than a fragment, or a little longer than the others'. */
static void mismatched_sums(void) {
    static int data[40000];
    const int counts[][2] = {{2000, 1}, {2000, 40000}, {40000, 2000}, {2000, 2001}, {1, 2000}};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int k = 0; k < 10; k++) {
        int error = class_of(MPI_Allreduce(MPI_IN_PLACE, data, counts[k % 5][rank == size - 1], MPI_INT, MPI_MAX, WORLD));
        CHECK(error == MPI_ERR_TRUNCATE || error == MPI_ERR_NOT_SAME);
        check_sum(WORLD, k);
    }
}

static void mismatched_calls(void) {
    int value = 0;
    if (rank == 0) MPI_Bcast(&value, 1, MPI_INT, 0, WORLD), pause();
    else MPI_Barrier(WORLD);
}

/* The ranks come one by one. The first sleeps until the last has come, but for its own timer and the launcher's questions. */
static void latecomers(void) {
    struct rusage before, after;
    for (int k = 0; k < 8; k++) MPI_Barrier(WORLD);
    usleep(rank ? 20000 + 2000 * rank : 0);
    getrusage(RUSAGE_THREAD, &before);
    MPI_Barrier(WORLD);
    getrusage(RUSAGE_THREAD, &after);
    CHECK(rank > 0 || after.ru_nvcsw - before.ru_nvcsw < size / 2);
}

/* The first rank sleeps in a receive, while the others one by one finish a barrier that it has left. */
static void stragglers(void) {
    struct rusage before, after;
    MPI_Request request;
    for (int k = 0; k < 8; k++) MPI_Ibarrier(WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Ibarrier(WORLD, &request);
    MPI_Barrier(WORLD);
    /* All but the last have posted before the last starts, so they cannot finish before they wait. */
    if (rank > 0 && rank < size - 1) MPI_Ibarrier(WORLD, &request);
    usleep(rank == size - 1 ? 20000 : rank ? 50000 + 2000 * rank : 0);
    if (rank == size - 1) MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == size - 2) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    if (rank > 0) return;
    getrusage(RUSAGE_THREAD, &before);
    MPI_Recv(NULL, 0, MPI_INT, size - 2, 0, WORLD, MPI_STATUS_IGNORE);
    getrusage(RUSAGE_THREAD, &after);
    CHECK(after.ru_nvcsw - before.ru_nvcsw < size / 2);
}

/* The last rank to start two nonblocking sums then stays outside MPI, until the other has both results. */
static void overlap(void) {
    int sums[2], *stage, unit;
    MPI_Aint bytes;
    MPI_Request requests[2];
    MPI_Win win;
    MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, WORLD, &stage, &win);
    *stage = 0;
    MPI_Win_shared_query(win, 0, &bytes, &unit, &stage);
    for (int k = 0; k < 8; k++) MPI_Ibarrier(WORLD, requests), MPI_Wait(requests, MPI_STATUS_IGNORE);
    while (rank == 0 && __atomic_load_n(stage, __ATOMIC_ACQUIRE) < 1) usleep(100);
    for (int k = 0; k < 2; k++) {
        sums[k] = k + rank;
        MPI_Iallreduce(MPI_IN_PLACE, &sums[k], 1, MPI_INT, MPI_SUM, WORLD, &requests[k]);
    }
    if (rank == 1) __atomic_store_n(stage, 1, __ATOMIC_RELEASE);
    while (rank == 0 && __atomic_load_n(stage, __ATOMIC_ACQUIRE) < 2) usleep(100);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    if (rank == 1) __atomic_store_n(stage, 2, __ATOMIC_RELEASE);
    CHECK(sums[0] == 1 && sums[1] == 3);
    MPI_Win_free(&win);
}

#define CASE(name) {#name, name}
static const struct { const char *name; void (*run)(void); } CASES[] = {
    CASE(outstanding), CASE(uneven), CASE(barrier), CASE(persistent), CASE(many), CASE(succession),
    CASE(long_elements), CASE(large_counts), CASE(bad_arguments), CASE(mismatched_lengths), CASE(mismatched_calls),
    CASE(long_vectors), CASE(latecomers), CASE(mismatched_sums), CASE(long_in_place),
    CASE(stragglers), CASE(overlap),
};

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    size_t chosen = 0;
    while (strcmp(CASES[chosen].name, argv[1])) CHECK(++chosen < sizeof CASES / sizeof *CASES);
    CASES[chosen].run();
    MPI_Finalize();
    return 0;
}
