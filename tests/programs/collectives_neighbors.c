/* Neighborhood collectives on a grid whose periodic dimensions have two ranks and one, and whose last is open. */
#include "collective.h"

enum { DIMENSIONS = 3, SIDES = 2 * DIMENSIONS, N = 3 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm grid;
    int rank, neighbors[SIDES], counts[SIDES], displs[SIDES];
    MPI_Aint offsets[SIDES];
    MPI_Datatype types[SIDES];
    MPI_Cart_create(MPI_COMM_WORLD, DIMENSIONS, (int[]){2, 1, 3}, (int[]){1, 1, 0}, 0, &grid);
    MPI_Comm_rank(grid, &rank);
    for (int d = 0; d < DIMENSIONS; d++) MPI_Cart_shift(grid, d, 1, &neighbors[2 * d], &neighbors[2 * d + 1]);
    for (int s = 0; s < SIDES; s++) counts[s] = N, displs[s] = s * N, offsets[s] = s * N * sizeof(int), types[s] = MPI_INT;

    for (int variant = 0; variant < 5 * FORMS; variant++) {
        int kind = variant / FORMS, *out = untouched(SIDES * N), *in = untouched(SIDES * N);
        form = variant % FORMS;
        for (int s = 0; s < SIDES; s++) fill(out + s * N, 1, N, rank, s);
        if (kind == 0) RUN(Neighbor_allgather, Ineighbor_allgather, out, N, MPI_INT, in, N, MPI_INT, grid);
        if (kind == 1) RUN(Neighbor_allgatherv, Ineighbor_allgatherv, out, N, MPI_INT, in, counts, displs, MPI_INT, grid);
        if (kind == 2) RUN(Neighbor_alltoall, Ineighbor_alltoall, out, N, MPI_INT, in, N, MPI_INT, grid);
        if (kind == 3)
            RUN(Neighbor_alltoallv, Ineighbor_alltoallv, out, counts, displs, MPI_INT, in, counts, displs, MPI_INT, grid);
        if (kind == 4)
            RUN(Neighbor_alltoallw, Ineighbor_alltoallw, out, counts, offsets, types, in, counts, offsets, types, grid);
        for (int s = 0; s < SIDES; s++) {
            /* The rank below sent this block upwards, and the reverse. */
            if (neighbors[s] == MPI_PROC_NULL) CHECK_EQ(in[s * N], UNTOUCHED);
            else CHECK_BLOCK(in + s * N, 1, N, neighbors[s], kind < 2 ? 0 : s ^ 1);
        }
        free(out), free(in);
    }
    MPI_Finalize();
    return 0;
}
