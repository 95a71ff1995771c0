/* A probe behind a backlog, and MPI_Waitany on a long array. */
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { MANY = 500 };

int main(int argc, char **argv) {
    int rank, found, which, values[MANY], seen[MANY] = {0};
    volatile int *is_sent;
    MPI_Request requests[MANY];
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, WORLD, &is_sent, &window);
    MPI_Barrier(WORLD);
    if (rank) {
        for (int tag = 0; tag < MANY; tag++) MPI_Send(&tag, 1, MPI_INT, 0, tag, WORLD);
        MPI_Win_shared_query(window, 0, &(MPI_Aint){0}, &(int){0}, &is_sent);
        *is_sent = 1;
    } else {
        while (!*is_sent) usleep(100);
        MPI_Iprobe(1, MANY - 1, WORLD, &found, MPI_STATUS_IGNORE);
        CHECK(found);
    }
    MPI_Win_free(&window);
    for (int round = 0; round < 2; round++) {
        for (int at = 0; at < MANY && rank && round; at++)
            MPI_Send(&(int){at * 7 % MANY}, 1, MPI_INT, 0, at * 7 % MANY, WORLD);
        for (int tag = 0; tag < MANY && !rank; tag++)
            MPI_Irecv(values + tag, 1, MPI_INT, 1, tag, WORLD, requests + tag);
        for (int at = 0; at <= MANY && !rank; at++) {
            MPI_Waitany(MANY, requests, &which, MPI_STATUS_IGNORE);
            CHECK(at == MANY ? which == MPI_UNDEFINED : values[which] == which && seen[which]++ == round);
            /* Among those that are complete from the start, the order is the array's. */
            CHECK(round || at == MANY || which == at);
        }
    }
    return MPI_Finalize();
}
