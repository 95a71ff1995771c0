/* Ranks that handle SIGINT and SIGTERM. Each prints its pid, and all wait until one has had a signal.
 *
 *   handler save SECONDS      all work for that long, print "saved", and finalize
 *   handler leave SECONDS     the last rank does so and exits unfinalized; the others exit at once
 *   handler serve             print "interrupted" after a SIGINT, and ignore later ones; SIGTERM ends it
 *   handler fail STATUS       rank 0 exits with that status; the others work for ever
 *   handler strand            rank 0 exits; the others wait for it */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t caught;

static void note(int number) { caught = number; }

static int await_signal(void) {
    int all = 0;
    while (!all) {
        int mine = caught;
        usleep(10000);
        MPI_Allreduce(&mine, &all, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }
    caught = 0;
    return all;
}

int main(int argc, char **argv) {
    int rank, size, number = argc > 2 ? atoi(argv[2]) : 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    struct sigaction action = {.sa_handler = note};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    printf("%d\n", (int)getpid());

    while (await_signal() == SIGINT && !strcmp(argv[1], "serve")) {
        signal(SIGINT, SIG_IGN);
        puts("interrupted");
    }
    if (!strcmp(argv[1], "leave") && rank < size - 1) return 0;
    if (!strcmp(argv[1], "fail") || !strcmp(argv[1], "strand")) {
        if (rank == 0) return number;
        while (!strcmp(argv[1], "fail")) pause();
        MPI_Recv(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    for (unsigned left = number; left;) left = sleep(left);
    puts("saved");
    return strcmp(argv[1], "leave") ? MPI_Finalize() : 0;
}
