/* Times the MPI calls that mpibench and widebench leave out: the rarer modes and forms, making and freeing objects,
 * small file accesses, and two threads in each rank.
 *
 *   restbench CASE     prints "CASE NANOSECONDS_PER_OPERATION" */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define NONE MPI_STATUS_IGNORE
#define REPEAT for (long i = (started = MPI_Wtime(), 0); i < reps || (elapsed = MPI_Wtime() - started, 0); i++)

enum { TRIALS = 5, MOST_RANKS = 64, ROOM = 1 << 14, THREADS = 2 };
static const double TRIAL_SECONDS = 0.02;

static int rank, size, left, right, n, counts[MOST_RANKS], places[MOST_RANKS];
static long reps, out[ROOM], in[ROOM];
static double started, elapsed;

static void expect(int ok) {
    if (!ok) MPI_Abort(WORLD, 1);
}

/* Each case does `reps` operations on `n` longs inside one REPEAT, which is what is timed. */

typedef int Isend(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void shift_by(Isend *isend) {
    REPEAT {
        MPI_Request request;
        out[0] = i;
        isend(out, n, MPI_LONG, right, 0, WORLD, &request);
        MPI_Recv(in, n, MPI_LONG, left, 0, WORLD, NONE), MPI_Wait(&request, NONE);
        expect(in[0] == i);
    }
}

static void synchronous(void) { shift_by(MPI_Issend); }

static void buffered(void) {
    static char room[1 << 20];
    MPI_Buffer_attach(room, sizeof room);
    shift_by(MPI_Ibsend);
    MPI_Buffer_detach(&(void *){0}, &(int){0});
}

static void to_self(void) {
    REPEAT out[0] = i, MPI_Sendrecv(out, n, MPI_LONG, rank, 0, in, n, MPI_LONG, rank, 0, WORLD, NONE),
        expect(in[0] == i);
}

static void failed_probe(void) {
    int found;
    REPEAT MPI_Iprobe(MPI_ANY_SOURCE, 7, WORLD, &found, NONE), expect(!found);
}

static void waitsome(void) {
    enum { MANY = 26 };
    MPI_Request requests[2 * MANY];
    REPEAT {
        for (int k = 0; k < MANY; k++) MPI_Irecv(in + k * n, n, MPI_LONG, left, k, WORLD, requests + k);
        for (int k = 0; k < MANY; k++) MPI_Isend(out + k * n, n, MPI_LONG, right, k, WORLD, requests + MANY + k);
        for (int done = 0, which[2 * MANY]; done != MPI_UNDEFINED;)
            MPI_Waitsome(2 * MANY, requests, &done, which, MPI_STATUSES_IGNORE);
    }
}

static void exscan(void) {
    REPEAT out[0] = i, MPI_Exscan(out, in, n, MPI_LONG, MPI_SUM, WORLD), expect(!rank || in[0] == i * rank);
}

static void reduce_scatter(void) {
    REPEAT out[rank * n] = i, MPI_Reduce_scatter(out, in, counts, MPI_LONG, MPI_MAX, WORLD), expect(in[0] >= i);
}

static void alltoallw(void) {
    MPI_Datatype types[MOST_RANKS];
    int bytes[MOST_RANKS];
    for (int r = 0; r < size; r++) types[r] = MPI_LONG, bytes[r] = places[r] * sizeof(long);
    REPEAT {
        out[right * n] = i;
        MPI_Alltoallw(out, counts, bytes, types, in, counts, bytes, types, WORLD);
        expect(in[left * n] == i);
    }
}

static void allreduce_self(void) {
    REPEAT out[0] = i, MPI_Allreduce(out, in, n, MPI_LONG, MPI_SUM, MPI_COMM_SELF), expect(in[0] == i);
}

static void grid_halo(void) {
    MPI_Comm grid;
    MPI_Cart_create(WORLD, 2, (int[]){size, 1}, (int[]){1, 1}, 0, &grid);
    REPEAT out[0] = i, MPI_Neighbor_allgather(out, n, MPI_LONG, in, n, MPI_LONG, grid), expect(in[0] == i);
    MPI_Comm_free(&grid);
}

static void between_groups(void) {
    MPI_Comm half, both;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 0, &both);
    REPEAT out[0] = i, MPI_Allreduce(out, in, n, MPI_LONG, MPI_MAX, both), expect(in[0] == i);
    MPI_Comm_free(&both), MPI_Comm_free(&half);
}

static void make_grid(void) {
    MPI_Comm grid;
    REPEAT MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 1, &grid), MPI_Comm_free(&grid);
}

static void make_subarray(void) {
    MPI_Datatype type;
    REPEAT {
        MPI_Type_create_subarray(3, (int[]){9, 8, 7}, (int[]){3, 4, 5}, (int[]){1, 1, 1}, MPI_ORDER_C, MPI_LONG, &type);
        MPI_Type_commit(&type), MPI_Type_free(&type);
    }
}

static void make_window(void) {
    MPI_Win window;
    REPEAT MPI_Win_create(in, n * sizeof *in, 1, MPI_INFO_NULL, WORLD, &window), MPI_Win_free(&window);
}

static void attribute(void) {
    int *bound, found;
    REPEAT MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &found), expect(found);
}

static void locked_get(void) {
    MPI_Win window;
    out[0] = rank;
    MPI_Win_create(out, sizeof out, sizeof *out, MPI_INFO_NULL, WORLD, &window);
    REPEAT {
        MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
        MPI_Get(in, n, MPI_LONG, right, 0, n, MPI_LONG, window);
        MPI_Win_unlock(right, window), expect(in[0] == right);
    }
    MPI_Win_free(&window);
}

static MPI_File open_file(void) {
    char name[4096];
    int owner = getpid();
    MPI_File file;
    MPI_Bcast(&owner, 1, MPI_INT, 0, WORLD);
    snprintf(name, sizeof name, "%s/restbench.%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", owner);
    expect(!MPI_File_open(WORLD, name,
        MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    return file;
}

static void make_file(void) { REPEAT MPI_File_close((MPI_File[]){open_file()}); }

static void write_records(void) {
    MPI_File file = open_file();
    REPEAT expect(!MPI_File_write_at_all(file, (i % 64 * size + rank) * n * sizeof *out, out, n, MPI_LONG, NONE));
    MPI_File_close(&file);
}

static void *shift_in_thread(void *own) {
    for (long i = 0, got; i < reps; i++) {
        MPI_Sendrecv(&i, 1, MPI_LONG, right, 0, &got, 1, MPI_LONG, left, 0, *(MPI_Comm *)own, NONE);
        expect(got == i);
    }
    return NULL;
}

static void threads(void) {
    pthread_t all[THREADS];
    MPI_Comm own[THREADS];
    for (int t = 0; t < THREADS; t++) MPI_Comm_dup(WORLD, own + t);
    started = MPI_Wtime();
    for (int t = 0; t < THREADS; t++) pthread_create(all + t, NULL, shift_in_thread, own + t);
    for (int t = 0; t < THREADS; t++) pthread_join(all[t], NULL);
    elapsed = MPI_Wtime() - started;
    for (int t = 0; t < THREADS; t++) MPI_Comm_free(own + t);
}

typedef struct { const char *name; void (*run)(void); int longs; } Case;

static const Case CASES[] = {
    {"synchronous-72", synchronous, 9},
    {"buffered-600", buffered, 75},
    {"to-self-900", to_self, 112},
    {"failed-probe", failed_probe, 0},
    {"waitsome-26", waitsome, 11},
    {"exscan-40", exscan, 5},
    {"reduce-scatter-56", reduce_scatter, 7},
    {"alltoallw-700", alltoallw, 88},
    {"allreduce-self", allreduce_self, 3},
    {"grid-halo-300", grid_halo, 38},
    {"between-groups", between_groups, 2},
    {"make-grid", make_grid, 0},
    {"make-subarray", make_subarray, 0},
    {"make-window", make_window, 1000},
    {"attribute", attribute, 0},
    {"locked-get-1500", locked_get, 188},
    {"make-file", make_file, 0},
    {"write-records-500", write_records, 62},
    {"threads", threads, 1},
};

static double slowest(const Case *c) {
    MPI_Barrier(WORLD);
    c->run();
    MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return elapsed;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    int has_threads = argc > 1 && !strcmp(argv[1], "threads");
    MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &(int){0});
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    expect(argc == 2 && size >= 2 && size <= MOST_RANKS);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    for (const Case *c = CASES; c < CASES + sizeof CASES / sizeof *CASES; c++) {
        double trials[TRIALS];
        if (strcmp(argv[1], c->name)) continue;
        n = c->longs;
        for (int r = 0; r < size; r++) counts[r] = n, places[r] = r * n;
        for (reps = 2; slowest(c) < TRIAL_SECONDS / 2 || reps == 2;) reps *= 2;
        for (int t = 0; t < TRIALS; t++) trials[t] = slowest(c) / reps;
        qsort(trials, TRIALS, sizeof *trials, ascending);
        if (rank == 0) printf("%s %.1f\n", c->name, 1e9 * trials[TRIALS / 2]);
    }
    return MPI_Finalize();
}
