/* Times the first hundred calls of a job, in which nothing is warm. Each case needs a job of its own.
 *
 *   first CASE     prints "CASE NANOSECONDS_PER_CALL" */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
enum { CALLS = 100, LONGEST = 1 << 18 };

static int rank, size;
static unsigned char *out, *in;

static void pingpong(int n) {
    for (int from = 0; from < 2; from++)
        if (rank == from) MPI_Send(out, n, MPI_BYTE, !from, 0, WORLD);
        else if (rank < 2) MPI_Recv(in, n, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
}

static void allreduce(int n) { MPI_Allreduce(out, in, n, MPI_UNSIGNED_CHAR, MPI_MAX, WORLD); }
static void alltoall(int n) { MPI_Alltoall(out, n, MPI_BYTE, in, n, MPI_BYTE, WORLD); }

typedef struct { const char *name; void (*run)(int); int bytes; } Case;

static const Case CASES[] = {
    {"pingpong-8", pingpong, 8},
    {"pingpong-1500", pingpong, 1500},
    {"pingpong-6k", pingpong, 6 << 10},
    {"pingpong-40k", pingpong, 40 << 10},
    {"pingpong-256k", pingpong, LONGEST},
    {"allreduce-8", allreduce, 8},
    {"allreduce-4k", allreduce, 4 << 10},
    {"alltoall-20k", alltoall, 20 << 10},
};

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    out = memset(malloc(size * LONGEST), 7, size * LONGEST), in = memset(malloc(size * LONGEST), 1, size * LONGEST);
    for (size_t at = 0; at < sizeof CASES / sizeof *CASES; at++) {
        if (argc < 2 || strcmp(argv[1], CASES[at].name)) continue;
        MPI_Barrier(WORLD);
        double start = MPI_Wtime();
        for (int call = 0; call < CALLS; call++) CASES[at].run(CASES[at].bytes);
        if (!rank) printf("%s %.1f\n", argv[1], 1e9 * (MPI_Wtime() - start) / CALLS);
        if (!rank && in[CASES[at].bytes - 1] != 7) MPI_Abort(WORLD, 1);
    }
    return MPI_Finalize();
}
