/* Ranks that handle SIGINT and SIGTERM. Each prints its pid, and all wait until one has had a signal.
 *
 *   handler save SECONDS      all work for that long, print "saved", and finalize
 *   handler leave SECONDS     the last rank does so and exits unfinalized; the others exit at once
 *   handler abandon SECONDS   the same, but first the last rank sends to rank 0, which has left; with 0 it awaits a reply
 *   handler early             all handle SIGTERM from before MPI_Init on, and then do as for "save"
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
    struct sigaction action = {.sa_handler = note};
    if (!strcmp(argv[1], "early")) sigaction(SIGTERM, &action, NULL);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    printf("%d\n", (int)getpid());

    while (await_signal() == SIGINT && !strcmp(argv[1], "serve")) {
        signal(SIGINT, SIG_IGN);
        puts("interrupted");
    }
    int abandons = !strcmp(argv[1], "abandon"), leaves = abandons || !strcmp(argv[1], "leave");
    if (leaves && rank < size - 1) return 0;
    if (abandons) {
        MPI_Request request;
        sleep(1);
        MPI_Isend(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        if (!number) MPI_Recv(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (!strcmp(argv[1], "fail") || !strcmp(argv[1], "strand")) {
        if (rank == 0) return number;
        while (!strcmp(argv[1], "fail")) pause();
        MPI_Recv(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    for (unsigned left = number; left;) left = sleep(left);
    puts("saved");
    return leaves ? 0 : MPI_Finalize();
}
