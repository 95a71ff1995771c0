/* Long messages and collectives, straight between the buffers and while the program computes.
 *
 *   long_transfers SCENARIO MEMORY     MEMORY is malloc, alloc_mem, mmap (never mapped) or mixed (so on rank 1) */
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { MOST_RANKS = 16, GUARD = 40, PATTERN = 0x5a };

static int rank, size;
static const char *memory;

static void *unmapped(size_t bytes) {
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* It starts at another place in its page on each rank, between guards. It is never freed. */
static void *allocate(size_t bytes) {
    size_t offset = GUARD + 1336 * (rank % 3), all = offset + bytes + GUARD;
    char *block;
    if (!strcmp(memory, "alloc_mem")) MPI_Alloc_mem(all, MPI_INFO_NULL, &block);
    else if (!strcmp(memory, "mmap") || (!strcmp(memory, "mixed") && rank == 1)) block = unmapped(all);
    else block = malloc(all);
    return (char *)memset(block, PATTERN, all) + offset;
}

static void check_guards(const void *start, size_t bytes) {
    for (int at = 0; at < GUARD; at++) CHECK(((char *)start)[-1 - at] == PATTERN && ((char *)start)[bytes + at] == PATTERN);
}

/* Sums of these differ in their last bits with the order. */
static void fill(double *values, long count, long seed) {
    for (long i = 0; i < count; i++) values[i] = 1.0 / (3 + (i * 7 + seed * 13) % 1009) + seed;
}

/* Computes until another rank has made a file, and so without MPI. */
static void await_file(const char *name) {
    while (access(name, F_OK)) usleep(1000);
}

static void make_file(const char *name) { fclose(fopen(name, "w")); }

/* Each side in turn starts its call and computes until the other's blocking call has returned. */
static void overlap(void) {
    enum { LONGEST = 700001 };
    static const long COUNTS[] = {4000, 8193, 40000, LONGEST};
    double *data = allocate(2 * LONGEST * sizeof(double)), *expected = unmapped(2 * LONGEST * sizeof(double));
    for (int step = 0; step < 32; step++) {
        long count = COUNTS[step % 4], stride = 1 + step / 4 % 2;
        int computes = step / 8 % 2;
        char name[16];
        MPI_Datatype type;
        MPI_Request request;
        MPI_Type_vector(count, 1, stride, MPI_DOUBLE, &type);
        MPI_Type_commit(&type);
        sprintf(name, "%d", step);
        fill(expected, count * stride, step), fill(data, count * stride, step + rank);
        MPI_Barrier(WORLD);
        if (rank == computes) {
            if (rank) MPI_Irecv(data, 1, type, 0, 0, WORLD, &request);
            else MPI_Isend(data, 1, type, 1, 0, WORLD, &request);
            make_file(strcat(name, "-"));
            name[strlen(name) - 1] = 0;
            await_file(name);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            await_file(strcat(name, "-"));
            name[strlen(name) - 1] = 0;
            if (rank) MPI_Recv(data, 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
            else MPI_Send(data, 1, type, 1, 0, WORLD);
            make_file(name);
        }
        for (long i = 0; i < count; i++) CHECK(data[i * stride] == expected[i * stride]);
        MPI_Type_free(&type);
    }
}

enum { PACKED = 600 * 64, SPACE = 4 * PACKED, LAYOUTS = 6 };

/* Each has PACKED doubles within SPACE. */
static MPI_Datatype layout(int which) {
    int whole[] = {24, 40, 130}, part[] = {20, 30, 64}, first[] = {1, 2, 3}, places[600];
    MPI_Datatype type;
    for (int i = 0; i < 600; i++) places[i] = 200 * (i * 7 % 600) + i % 5;
    if (which == 0) MPI_Type_contiguous(PACKED, MPI_DOUBLE, &type);
    if (which == 1) MPI_Type_vector(PACKED / 96, 96, 131, MPI_DOUBLE, &type);
    if (which == 2) MPI_Type_vector(PACKED / 1200, 1200, 1201, MPI_DOUBLE, &type);
    if (which == 3) MPI_Type_create_subarray(3, whole, part, first, MPI_ORDER_C, MPI_DOUBLE, &type);
    if (which == 4) MPI_Type_create_indexed_block(600, 64, places, MPI_DOUBLE, &type);
    if (which == 5) MPI_Type_vector(PACKED, 1, 3, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    return type;
}

/* From each layout to each, with the gaps left alone. */
static void layouts(void) {
    size_t bytes = SPACE * sizeof(double);
    double *out = allocate(bytes), *in = allocate(bytes), *theirs = unmapped(bytes), *expected = unmapped(bytes);
    void *packed = unmapped(bytes);
    for (int step = 0; step < 3 * LAYOUTS * LAYOUTS; step++) {
        MPI_Datatype from = layout(step / LAYOUTS % LAYOUTS), to = layout(step % LAYOUTS);
        int left = (rank + size - 1) % size, at = 0, back = 0;
        fill(out, SPACE, step + rank), fill(theirs, SPACE, step + left), fill(in, SPACE, -1), fill(expected, SPACE, -1);
        MPI_Pack(theirs, 1, from, packed, bytes, &at, WORLD);
        MPI_Unpack(packed, at, &back, expected, 1, to, WORLD);
        MPI_Sendrecv(out, 1, from, (rank + 1) % size, 0, in, 1, to, left, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(!memcmp(in, expected, bytes));
        MPI_Type_free(&from), MPI_Type_free(&to);
    }
    check_guards(in, bytes);
}

/* More messages at once than have descriptors, in buffers that share their end pages; then too short a receive, and cancels. */
static void many(void) {
    enum { MESSAGES = 300, COUNT = 9001 };
    double *data = allocate(MESSAGES * COUNT * sizeof(double)), *expected = unmapped(MESSAGES * COUNT * sizeof(double));
    MPI_Request requests[MESSAGES];
    MPI_Status status;
    for (int round = 0; round < 3; round++) {
        fill(expected, MESSAGES * COUNT, round), fill(data, MESSAGES * COUNT, round + rank);
        for (int k = 0, back = MESSAGES - 1; k < MESSAGES; k++, back--)
            if (rank) MPI_Irecv(data + back * COUNT, COUNT, MPI_DOUBLE, 0, back, WORLD, &requests[k]);
            else MPI_Isend(data + k * COUNT, COUNT, MPI_DOUBLE, 1, k, WORLD, &requests[k]);
        MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
        CHECK(!memcmp(data, expected, MESSAGES * COUNT * sizeof(double)));
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    fill(expected, 60000, 5), fill(data, 60000, 5 + rank);
    double next = data[50000];
    if (rank) CHECK_FAILS(MPI_Recv(data, 50000, MPI_DOUBLE, 0, 0, WORLD, &status), MPI_ERR_TRUNCATE);
    else MPI_Send(data, 60000, MPI_DOUBLE, 1, 0, WORLD);
    CHECK(!memcmp(data, expected, 50000 * sizeof(double)) && data[50000] == next);
    /* A send that is cancelled too late gives its buffer back at once, and still arrives whole. */
    for (int round = 0; round < 40; round++) {
        int is_cancelled, count = 100 * COUNT;
        fill(expected, count, round), fill(data, count, round + rank);
        MPI_Barrier(WORLD);
        if (rank) {
            MPI_Irecv(data, count, MPI_DOUBLE, 0, 0, WORLD, requests);
        } else {
            MPI_Isend(data, count, MPI_DOUBLE, 1, 0, WORLD, requests);
            for (double until = MPI_Wtime() + round * 5e-6; MPI_Wtime() < until;) {}
            MPI_Cancel(requests), MPI_Wait(requests, &status), MPI_Test_cancelled(&status, &is_cancelled);
            memset(data, 0, count * sizeof(double));
        }
        MPI_Bcast(&is_cancelled, 1, MPI_INT, 0, WORLD);
        if (rank && is_cancelled) MPI_Cancel(requests);
        if (rank) MPI_Wait(requests, &status), CHECK(is_cancelled || !memcmp(data, expected, count * sizeof(double)));
    }
}

static void subtract(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((double *)right)[i] = ((double *)left)[i] - ((double *)right)[i];
}

enum { BLOCK = 21003, COLLECTIVES = 14 };

/* Starts one collective, as a blocking call unless there is a request. */
static void start(int which, int in_place, const double *input, double *out, MPI_Op op, int root, MPI_Request *request) {
#define CALL(name, nonblocking, ...) (request ? nonblocking(__VA_ARGS__, WORLD, request) : name(__VA_ARGS__, WORLD))
    const void *in = in_place ? MPI_IN_PLACE : input, *at_root = rank == root ? in : input;
    const MPI_Datatype D = MPI_DOUBLE;
    int counts[MOST_RANKS], places[MOST_RANKS], own[MOST_RANKS], each[MOST_RANKS], mine[MOST_RANKS], all = size * BLOCK;
    for (int r = 0; r < size; r++) {
        counts[r] = r == 2 ? 0 : BLOCK - r % 2 * 900, places[r] = (size - 1 - r) * BLOCK;
        own[r] = (r + rank) % size * BLOCK, each[r] = BLOCK;
    }
    for (int r = 0; r < size; r++) mine[r] = counts[rank];
    switch (which) {
    case 0: CALL(MPI_Bcast, MPI_Ibcast, out, all, D, root); break;
    case 1: CALL(MPI_Reduce, MPI_Ireduce, at_root, out, all, D, op, root); break;
    case 2: CALL(MPI_Allreduce, MPI_Iallreduce, in, out, all, D, op); break;
    case 3: CALL(MPI_Reduce_scatter, MPI_Ireduce_scatter, in, out, counts, D, op); break;
    case 4: CALL(MPI_Scan, MPI_Iscan, in, out, all, D, op); break;
    case 5: CALL(MPI_Exscan, MPI_Iexscan, in, out, all, D, op); break;
    case 6: CALL(MPI_Gather, MPI_Igather, at_root, BLOCK, D, out, BLOCK, D, root); break;
    case 7: CALL(MPI_Scatter, MPI_Iscatter, input, BLOCK, D, at_root == input ? out : MPI_IN_PLACE, BLOCK, D, root); break;
    case 8: CALL(MPI_Allgather, MPI_Iallgather, in, BLOCK, D, out, BLOCK, D); break;
    case 9: CALL(MPI_Allgatherv, MPI_Iallgatherv, in, counts[rank], D, out, counts, places, D); break;
    case 10: CALL(MPI_Allgatherv, MPI_Iallgatherv, in, BLOCK, D, out, each, own, D); break;
    case 11: CALL(MPI_Alltoall, MPI_Ialltoall, in, BLOCK, D, out, BLOCK, D); break;
    case 12: CALL(MPI_Alltoallv, MPI_Ialltoallv, input, counts, places, D, out, mine, own, D); break;
    case 13: CALL(MPI_Gatherv, MPI_Igatherv, at_root, counts[rank], D, out, counts, places, D, root); break;
    }
}

/* Each gives the same bits as on memory that is never mapped. */
static void collectives(void) {
    size_t count = size * BLOCK, bytes = count * sizeof(double);
    double *in[] = {unmapped(bytes), allocate(bytes)}, *out[] = {unmapped(bytes), allocate(bytes)};
    MPI_Op ops[] = {MPI_SUM, MPI_OP_NULL};
    MPI_Op_create(subtract, 0, &ops[1]);
    for (int step = 0; step < 4 * COLLECTIVES; step++) {
        int in_place = step / COLLECTIVES % 2, is_later = step >= 2 * COLLECTIVES;
        for (int side = 0; side < 2; side++) {
            MPI_Request request = MPI_REQUEST_NULL;
            fill(in[side], count, step + rank), fill(out[side], count, step - rank);
            start(step % COLLECTIVES, in_place, in[side], out[side], ops[is_later], step % size, is_later && side ? &request : NULL);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        if (memcmp(out[0], out[1], bytes) || memcmp(in[0], in[1], bytes)) CHECK_EQ(step, -1);
    }
    check_guards(out[1], bytes);
    MPI_Op_free(&ops[1]);

    /* Sizes on both sides of the limit for a single copy are an error, after which the communicator works. */
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Allreduce(in[1], out[1], rank ? (int)count : 9000, MPI_DOUBLE, MPI_SUM, WORLD) != MPI_SUCCESS);
    CHECK_EQ(MPI_Allreduce(in[1], out[1], count, MPI_DOUBLE, MPI_SUM, WORLD), MPI_SUCCESS);
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } SCENARIOS[] = {
        {"overlap", overlap}, {"layouts", layouts}, {"many", many}, {"collectives", collectives}};
    int provided, runs = 0;
    MPI_Init_thread(&argc, &argv, getenv("MULTIPLE") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    memory = argv[2];
    for (size_t at = 0; at < sizeof SCENARIOS / sizeof *SCENARIOS; at++)
        if (!strcmp(argv[1], SCENARIOS[at].name)) SCENARIOS[at].run(), runs++;
    CHECK_EQ(runs, 1);
    return MPI_Finalize();
}
