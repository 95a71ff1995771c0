/* Collectives in which one rank has a wrong size. A rank that gets MPI_SUCCESS must have exactly the data that it was
 * sent, some rank must get an error, all must return, and the communicator must work on. */
#include "collective.h"

#define WORLD MPI_COMM_WORLD

/* From REDUCE on, a call has one count for both of its buffers. */
enum { GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW, NEIGHBOR_ALLGATHER,
       NEIGHBOR_ALLTOALLV, REDUCE, ALLREDUCE, REDUCE_SCATTER, SCAN, BCAST, KINDS };
enum { SENDS = 1, RECEIVES = 2 };
enum { MOST_RANKS = 40, OVERWRITTEN = -2 };

static int rank, size;

/* Like RUN, and sets `code`. */
#define TRY(name, nonblocking, ...)                                                    \
    do {                                                                               \
        MPI_Request request_ = MPI_REQUEST_NULL;                                       \
        if (form == BLOCKING) code = MPI_##name(__VA_ARGS__);                          \
        if (form == NONBLOCKING) MPI_##nonblocking(__VA_ARGS__, &request_);            \
        if (form == PERSISTENT) {                                                      \
            MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request_);                  \
            MPI_Start(&request_);                                                      \
        }                                                                              \
        if (form != BLOCKING) code = MPI_Wait(&request_, MPI_STATUS_IGNORE);           \
        if (request_ != MPI_REQUEST_NULL) MPI_Request_free(&request_);                 \
    } while (0)

/* Ranks are the world's. The `odd` one has `wrong` items on its `sides`, where all others have `usual` ones. */
struct trial {
    int kind, inter, root, odd, sides, usual, wrong;
};

static int count_of(struct trial t, int who, int side) { return who == t.odd && t.sides & side ? t.wrong : t.usual; }

static int is_rooted(int kind) { return kind <= SCATTERV || kind == REDUCE || kind == BCAST; }

/* Whether data goes from one rank to another. Two groups are the even ranks and the odd ones. */
static int flows(struct trial t, int from, int to) {
    if (t.inter && from % 2 == to % 2) return 0;
    if (t.kind == GATHER || t.kind == GATHERV || t.kind == REDUCE) return to == t.root;
    if (t.kind == SCATTER || t.kind == SCATTERV) return from == t.root;
    if (t.kind == BCAST) return from == t.root && to != from;
    if (t.kind == NEIGHBOR_ALLGATHER || t.kind == NEIGHBOR_ALLTOALLV) return to == (from + 1) % size;
    return t.kind != SCAN || from <= to;
}

static int fits(struct trial t, int from, int to) {
    int sent = count_of(t, from, SENDS), room = count_of(t, to, RECEIVES);
    return sent == room || (t.kind == SCATTERV && 0 < sent && sent < room);
}

static MPI_Comm communicator(struct trial t) {
    MPI_Comm comm, half;
    int source = (rank + size - 1) % size, target = (rank + 1) % size, weight = 1;
    if (t.inter) {
        MPI_Comm_split(WORLD, rank % 2, 0, &half);
        MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &comm);
        MPI_Comm_free(&half);
    } else {
        MPI_Dist_graph_create_adjacent(WORLD, 1, &source, &weight, 1, &target, &weight, MPI_INFO_NULL, 0, &comm);
    }
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    return comm;
}

static void check_works(MPI_Comm comm, int inter) {
    int one = 1, sum = 0, code = 0;
    TRY(Allreduce, Iallreduce, &one, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(code, MPI_SUCCESS);
    CHECK_EQ(sum, inter ? (size + rank % 2) / 2 : size);
}

static int call(struct trial t, int *out, int *in, MPI_Comm comm) {
    int n = count_of(t, rank, SENDS), m = count_of(t, rank, RECEIVES), code = 0;
    int root = !t.inter ? t.root : rank == t.root ? MPI_ROOT : rank % 2 == t.root % 2 ? MPI_PROC_NULL : t.root / 2;
    int ns[MOST_RANKS], ms[MOST_RANKS], from[MOST_RANKS], to[MOST_RANKS], from_byte[MOST_RANKS], to_byte[MOST_RANKS];
    MPI_Datatype I = MPI_INT, types[MOST_RANKS];
    for (int i = 0; i < size; i++) {
        ns[i] = n, ms[i] = m, from[i] = i * n, to[i] = i * m, types[i] = I;
        from_byte[i] = from[i] * sizeof(int), to_byte[i] = to[i] * sizeof(int);
    }
    switch (t.kind) {
    case GATHER: TRY(Gather, Igather, out, n, I, in, m, I, root, comm); break;
    case GATHERV: TRY(Gatherv, Igatherv, out, n, I, in, ms, to, I, root, comm); break;
    case SCATTER: TRY(Scatter, Iscatter, out, n, I, in, m, I, root, comm); break;
    case SCATTERV: TRY(Scatterv, Iscatterv, out, ns, from, I, in, m, I, root, comm); break;
    case ALLGATHER: TRY(Allgather, Iallgather, out, n, I, in, m, I, comm); break;
    case ALLGATHERV: TRY(Allgatherv, Iallgatherv, out, n, I, in, ms, to, I, comm); break;
    case ALLTOALL: TRY(Alltoall, Ialltoall, out, n, I, in, m, I, comm); break;
    case ALLTOALLV: TRY(Alltoallv, Ialltoallv, out, ns, from, I, in, ms, to, I, comm); break;
    case ALLTOALLW: TRY(Alltoallw, Ialltoallw, out, ns, from_byte, types, in, ms, to_byte, types, comm); break;
    case NEIGHBOR_ALLGATHER: TRY(Neighbor_allgather, Ineighbor_allgather, out, n, I, in, m, I, comm); break;
    case NEIGHBOR_ALLTOALLV: TRY(Neighbor_alltoallv, Ineighbor_alltoallv, out, ns, from, I, in, ms, to, I, comm); break;
    case REDUCE: TRY(Reduce, Ireduce, out, in, n, I, MPI_MAX, root, comm); break;
    case ALLREDUCE: TRY(Allreduce, Iallreduce, out, in, n, I, MPI_MAX, comm); break;
    case REDUCE_SCATTER: TRY(Reduce_scatter, Ireduce_scatter, out, in, ns, I, MPI_MAX, comm); break;
    case SCAN: TRY(Scan, Iscan, out, in, n, I, MPI_MAX, comm); break;
    case BCAST: TRY(Bcast, Ibcast, rank == t.root ? out : in, n, I, root, comm); break;
    }
    return code;
}

/* Each rank sends its own number in every item, so a maximum is that of the last source. */
static void run(struct trial t, int warm) {
    int has_blocks = t.kind < NEIGHBOR_ALLGATHER && t.kind != SCATTER && t.kind != SCATTERV;
    int n = count_of(t, rank, SENDS), m = count_of(t, rank, RECEIVES), is_wrong = 0;
    int *out = untouched(size * n), *in = untouched(size * m), *expected = untouched(size * m);
    MPI_Comm comm = communicator(t);
    /* A subgroup takes its board at its fourth operation. */
    for (int k = 0; k < (warm ? 4 : 0); k++) check_works(comm, t.inter);
    for (int i = 0; i < size * n; i++) out[i] = rank;
    int code = class_of(call(t, out, in, comm)), blocks = 0, must_fail = 0;
    for (int i = 0; i < size * n; i++) out[i] = OVERWRITTEN;
    for (int from = 0; from < size; from++) {
        for (int to = 0; to < size; to++) is_wrong |= flows(t, from, to) && !fits(t, from, to);
        if (!flows(t, from, rank)) continue;
        must_fail |= !fits(t, from, rank);
        blocks = has_blocks ? blocks + 1 : 1;
        for (int i = 0; i < m && i < count_of(t, from, SENDS); i++) expected[(blocks - 1) * m + i] = from;
    }
    int checked = code == MPI_SUCCESS ? 0 : blocks * m, failures = code != MPI_SUCCESS;
    int is_right = !memcmp(in + checked, expected + checked, (size * m + 1 - checked) * sizeof *in);
    MPI_Allreduce(MPI_IN_PLACE, &failures, 1, MPI_INT, MPI_SUM, WORLD);
    if (!is_right || (must_fail && !code) || is_wrong != (failures > 0)) {
        fprintf(stderr, "rank %d: class %d, %d failures, data right: %d, in kind %d, form %d, inter %d, warm %d, root %d, "
                "odd %d, sides %d, usual %d, wrong %d\n", rank, code, failures, is_right, t.kind, form, t.inter, warm,
                t.root, t.odd, t.sides, t.usual, t.wrong);
        exit(1);
    }
    CHECK(code == MPI_SUCCESS || code == MPI_ERR_TRUNCATE || code == MPI_ERR_NOT_SAME);
    check_works(comm, t.inter);
    MPI_Comm_free(&comm);
    free(out), free(in), free(expected);
}

/* Each pair of arguments is a usual count and a wrong one. The seed deals out forms, roots, odd ranks and media. */
static void matrix(int inter, unsigned seed, int count, char **counts) {
    for (int pair = 0; pair + 1 < count; pair += 2)
        for (int kind = 0; kind < KINDS; kind++)
            for (int sides = kind < REDUCE ? SENDS : SENDS | RECEIVES; sides <= (SENDS | RECEIVES); sides++) {
                int needs_one_group = kind == NEIGHBOR_ALLGATHER || kind == NEIGHBOR_ALLTOALLV || kind == SCAN;
                if (inter && (needs_one_group || (kind == REDUCE_SCATTER && size % 2))) continue;
                struct trial t = {kind, inter, 0, rand_r(&seed) % size, sides, atoi(counts[pair]), atoi(counts[pair + 1])};
                if (is_rooted(kind)) t.root = rand_r(&seed) % size;
                form = rand_r(&seed) % FORMS;
                run(t, rand_r(&seed) % 2);
            }
}

/* From rank `first` on, ranks list other counts, with the same sum and the same count for their own block. */
static void lists(void) {
    int counts[MOST_RANKS], starts[MOST_RANKS], out[9 * MOST_RANKS] = {0}, in[9 * MOST_RANKS], code = 0;
    for (int first = size / 2; first < size; first += size - size / 2 - 1)
        for (form = 0; form < FORMS; form++) {
            MPI_Comm comm = communicator((struct trial){0});
            for (int i = 0; i < size; i++) counts[i] = 4;
            if (rank >= first) counts[0] = 3, counts[1] = 5;
            for (int i = 0; i < size; i++) starts[i] = 9 * i;
            TRY(Allgatherv, Iallgatherv, out, 4, MPI_INT, in, counts, starts, MPI_INT, comm);
            CHECK_EQ(class_of(code), MPI_ERR_NOT_SAME);
            TRY(Reduce_scatter, Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, comm);
            CHECK_EQ(class_of(code), MPI_ERR_NOT_SAME);
            check_works(comm, 0);
            MPI_Comm_free(&comm);
        }
}

/* Each rank has a block only for the next. Then the first has one more, which its receiver does not expect, or lacks one. */
static void sparse(void) {
    enum { LONG = 30000 };
    static int out[LONG], in[2 * LONG];
    MPI_Comm comm = communicator((struct trial){0});
    const int errors[] = {MPI_SUCCESS, MPI_ERR_TRUNCATE, MPI_ERR_NOT_SAME, MPI_SUCCESS};
    for (int k = 0; k < 4 * FORMS; k++) {
        int sent[MOST_RANKS] = {0}, room[MOST_RANKS] = {0}, from[MOST_RANKS] = {0}, to[MOST_RANKS] = {LONG}, code = 0;
        int source = (rank + size - 1) % size, error = errors[k % 4];
        form = k / 4, sent[(rank + 1) % size] = room[source] = LONG;
        if (error == MPI_ERR_TRUNCATE && rank == 0) sent[2] = LONG;
        if (error == MPI_ERR_NOT_SAME && rank == 2) room[0] = LONG;
        fill(out, 1, LONG, rank, k);
        TRY(Alltoallv, Ialltoallv, out, sent, from, MPI_INT, in, room, to, MPI_INT, comm);
        CHECK_EQ(class_of(code), rank == 2 ? error : MPI_SUCCESS);
        CHECK_BLOCK(in + to[source], 1, LONG, source, k);
    }
    MPI_Comm_free(&comm);
}

/* Rank 1 is in another collective, so the root's fails and its buffer is overwritten. Only then does rank 2 come. */
static void latecomer(void) {
    enum { LONG = 100000 };
    int counts[] = {LONG, LONG, LONG}, starts[] = {0, LONG, 2 * LONG}, *all = untouched(3 * LONG), *mine = untouched(LONG);
    int code = 0;
    for (form = 0; form < PERSISTENT; form++) {
        MPI_Comm comm = communicator((struct trial){0});
        fill(all + starts[2], 1, LONG, 0, 2);
        if (rank == 2) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) TRY(Barrier, Ibarrier, comm);
        else TRY(Scatterv, Iscatterv, all, counts, starts, MPI_INT, mine, LONG, MPI_INT, 0, comm);
        memset(all, 0, 3 * LONG * sizeof *all);
        if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 2, 0, WORLD);
        if (rank < 2) CHECK_EQ(class_of(code), MPI_ERR_NOT_SAME);
        else if (code == MPI_SUCCESS) CHECK_BLOCK(mine, 1, LONG, 0, 2);
        MPI_Barrier(WORLD);
    }
    /* MPI_Finalize would report the mismatch again. */
    if (rank == 2) puts("all returned"), fflush(stdout), MPI_Abort(WORLD, 7);
    MPI_Barrier(WORLD);
}

/* The last rank gives one item too few, under the default handler. */
static void short_block(void) {
    int counts[MOST_RANKS], starts[MOST_RANKS], mine[] = {rank, rank}, *all = untouched(2 * size);
    for (int i = 0; i < size; i++) counts[i] = 2, starts[i] = 2 * i;
    MPI_Gatherv(mine, rank == size - 1 ? 1 : 2, MPI_INT, all, counts, starts, MPI_INT, 0, WORLD);
    if (rank == 0) CHECK(all[2 * size - 2] == size - 1 && all[2 * size - 1] == UNTOUCHED);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(size <= MOST_RANKS);
    if (!strcmp(argv[1], "lists")) lists();
    else if (!strcmp(argv[1], "sparse")) sparse();
    else if (!strcmp(argv[1], "latecomer")) latecomer();
    else if (!strcmp(argv[1], "short_block")) short_block();
    else matrix(!strcmp(argv[1], "inter"), atoi(argv[2]), argc - 3, argv + 3);
    return MPI_Finalize();
}
