/* Collectives whose ranks take different ways: some blocks are short and some long, or some ranks' types have gaps. */
#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { MOST_RANKS = 16, ROOM = 20000, ROUNDS = 12 };

static int rank, size, out[2 * MOST_RANKS * ROOM], in[2 * MOST_RANKS * ROOM];

static int value(int round, int from, int to, int at) {
    return ((round * MOST_RANKS + from) * MOST_RANKS + to) * ROOM + at;
}

/* The same in both directions, so that it also works in place. */
static int count(int round, int from, int to) {
    static const int COUNTS[] = {0, 1, 25, 26, 700, 1023, 1024, 4095, 4096, 8192, ROOM};
    return COUNTS[(round + from + to + from * to) % (sizeof COUNTS / sizeof *COUNTS)];
}

static void fill(int *block, int step, int len, int round, int from, int to) {
    for (int at = 0; at < len; at++) block[at * step] = value(round, from, to, at);
}

static void expect(const int *block, int step, int len, int round, int from, int to) {
    for (int at = 0; at < len; at++) CHECK_EQ(block[at * step], value(round, from, to, at));
}

static void listed(int round) {
    int counts[MOST_RANKS], places[MOST_RANKS], root = round % size, own = count(round, rank, root);
    for (int r = 0; r < size; r++) {
        counts[r] = count(round, rank, r), places[r] = (size - 1 - r) * ROOM;
        fill(out + places[r], 1, counts[r], round, rank, r);
    }
    MPI_Gatherv(out + places[root], own, MPI_INT, in, counts, places, MPI_INT, root, WORLD);
    for (int r = 0; r < size && rank == root; r++) expect(in + places[r], 1, counts[r], round, r, rank);
    MPI_Scatterv(out, counts, places, MPI_INT, in, own, MPI_INT, root, WORLD);
    expect(in, 1, own, round, root, rank);
    MPI_Alltoallv(out, counts, places, MPI_INT, in, counts, places, MPI_INT, WORLD);
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, MPI_INT, out, counts, places, MPI_INT, WORLD);
    for (int r = 0; r < 2 * size; r++)
        expect((r < size ? in : out) + places[r % size], 1, counts[r % size], round, r % size, rank);
}

/* One rank in turn has a gap after each element. */
static void even(int round, int len, MPI_Datatype spaced) {
    int step = 1 + (rank == round / 2 % size), root = round % size;
    MPI_Datatype type = step == 2 ? spaced : MPI_INT;
    for (int r = 0; r < size; r++) fill(out + r * len * step, step, len, round, rank, r);
    MPI_Allgather(out, len, type, in, len, type, WORLD);
    for (int r = 0; r < size; r++) expect(in + r * len * step, step, len, round, r, 0);
    MPI_Alltoall(out, len, type, in, len, type, WORLD);
    for (int r = 0; r < size; r++) expect(in + r * len * step, step, len, round, r, rank);
    MPI_Gather(out + len * step, len, type, in, len, type, root, WORLD);
    for (int r = 0; r < size && rank == root; r++) expect(in + r * len * step, step, len, round, r, 1);
    MPI_Scatter(out, len, type, in, len, type, root, WORLD);
    expect(in, step, len, round, root, rank);
}

int main(int argc, char **argv) {
    MPI_Datatype spaced;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    for (int round = 0; round < ROUNDS; round++) {
        listed(round);
        for (int len = 1; len < ROOM; len *= len < 1024 ? 32 : 2) even(round, len, spaced);
    }
    MPI_Type_free(&spaced);
    return MPI_Finalize();
}
