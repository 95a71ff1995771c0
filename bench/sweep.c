/* Times one operation at many sizes, for `sweep`. As in mpibench.c, the sender rewrites its data before each
 * transfer, and every result is checked.
 *
 *   sweep [--fresh] OPERATION BYTES...     prints "BYTES NANOSECONDS_PER_OPERATION"
 *
 * With --fresh, both buffers are freed and allocated again before each operation. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

enum { LINE = 64, TRIALS = 3 };
static const double TRIAL_SECONDS = 0.002;

static int rank, size, fresh;
static long capacity;
static unsigned char *out, *in;

static void produce(unsigned char *data, long bytes, unsigned char value) {
    for (long at = 0; at < bytes; at += LINE) data[at] = value;
}

static void consume(const unsigned char *data, long bytes, unsigned char value) {
    int ok = 1;
    for (long at = 0; at < bytes; at += LINE) ok &= data[at] == value;
    if (!ok) MPI_Abort(WORLD, 1);
}

/* Each does operation number `i` on blocks of `n` bytes. */

static void pingpong(long n, long i) {
    if (rank == i % 2) {
        produce(out, n, i);
        MPI_Send(out, n, MPI_BYTE, 1 - rank, 0, WORLD);
    } else if (rank < 2) {
        MPI_Recv(in, n, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        consume(in, n, i);
    }
}

static void shift(long n, long i) {
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    produce(out, n, i + rank);
    MPI_Sendrecv(out, n, MPI_BYTE, right, 0, in, n, MPI_BYTE, left, 0, WORLD, MPI_STATUS_IGNORE);
    consume(in, n, i + left);
}

static void bcast(long n, long i) {
    if (rank == i % size) produce(in, n, i);
    MPI_Bcast(in, n, MPI_BYTE, i % size, WORLD);
    consume(in, n, i);
}

/* Sums whole integers. The bytes that are checked are their lowest. */
static void allreduce(long n, long i) {
    produce(out, n, i + rank);
    MPI_Allreduce(out, in, (n + 3) / 4, MPI_INT, MPI_SUM, WORLD);
    consume(in, n, i * size + size * (size - 1) / 2);
}

static void allgather(long n, long i) {
    produce(out, n, i + rank);
    MPI_Allgather(out, n, MPI_BYTE, in, n, MPI_BYTE, WORLD);
    for (int from = 0; from < size; from++) consume(in + from * n, n, i + from);
}

static void alltoall(long n, long i) {
    for (int to = 0; to < size; to++) produce(out + to * n, n, i + 3 * rank + to);
    MPI_Alltoall(out, n, MPI_BYTE, in, n, MPI_BYTE, WORLD);
    for (int from = 0; from < size; from++) consume(in + from * n, n, i + 3 * from + rank);
}

typedef void Operation(long, long);

static double slowest(Operation *operation, long n, long reps) {
    MPI_Barrier(WORLD);
    double seconds = -MPI_Wtime();
    for (long i = 0; i < reps; i++) {
        if (fresh) {
            free(out), free(in);
            out = malloc(capacity), in = malloc(capacity);
        }
        operation(n, i);
    }
    seconds += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return seconds;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(Operation *operation, long n) {
    long reps = 2;
    capacity = n * (operation == allgather || operation == alltoall ? size : 1) + LINE;
    out = memset(malloc(capacity), 1, capacity);
    in = memset(malloc(capacity), 1, capacity);
    double trials[TRIALS], seconds = slowest(operation, n, reps);
    /* A first slow run may have been one that set something up. */
    if (seconds < 10 * TRIAL_SECONDS)
        while (slowest(operation, n, reps) < TRIAL_SECONDS) reps *= 4;
    for (int t = 0; t < TRIALS; t++) trials[t] = slowest(operation, n, reps) / reps;
    qsort(trials, TRIALS, sizeof *trials, ascending);
    if (rank == 0) printf("%ld %.1f\n", n, 1e9 * trials[TRIALS / 2]), fflush(stdout);
    free(out);
    free(in);
}

int main(int argc, char **argv) {
    static const struct { const char *name; Operation *run; } OPERATIONS[] = {
        {"pingpong", pingpong},   {"shift", shift},         {"bcast", bcast},
        {"allreduce", allreduce}, {"allgather", allgather}, {"alltoall", alltoall},
    };
    Operation *operation = NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    fresh = argc > 1 && !strcmp(argv[1], "--fresh");
    argc -= fresh, argv += fresh;
    for (size_t at = 0; argc > 1 && at < sizeof OPERATIONS / sizeof *OPERATIONS; at++)
        if (!strcmp(argv[1], OPERATIONS[at].name)) operation = OPERATIONS[at].run;
    if (!operation || size < 2) {
        fprintf(stderr, "usage: sweep [--fresh] OPERATION BYTES..., on at least 2 ranks\n");
        MPI_Abort(WORLD, 2);
    }
    for (int at = 2; at < argc; at++) measure(operation, atol(argv[at]));
    MPI_Finalize();
    return 0;
}
