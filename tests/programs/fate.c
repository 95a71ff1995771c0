/* The last rank meets the fate that the first argument names, while the others wait for it.
 * Each rank first prints a line before MPI_Init and one after it, with no flush. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *fate;

static int is(const char *name) { return strcmp(fate, name) == 0; }

static void *hold_stdin(void *locked) {
    flockfile(stdin);
    pthread_barrier_wait(locked);
    for (;;) pause();
    return NULL;
}

static void on_usr1(int signal) {
    (void)signal;
    if (write(1, "usr1\n", 5) != 5) _exit(9);
}

static void execute(const char *program) {
    execl(program, program, "ok", NULL);
    exit(8);
}

int main(int argc, char **argv) {
    int rank, size, word = 0, number = argc > 2 ? atoi(argv[2]) : 0;
    fate = argv[1];
    signal(SIGUSR1, on_usr1);
    printf("before init\n");
    if (is("crash-early")) raise(SIGSEGV);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("rank %d of %d is %d\n", rank, size, (int)getpid());
    while (is("wait")) pause();

    if (rank < size - 1) {
        MPI_Send(&word, 1, MPI_INT, size - 1, 0, MPI_COMM_WORLD);
        MPI_Recv(&word, 1, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Finalize();
        /* Rank 0 outlasts the last rank for as long as its stdin is open. */
        if (is("exec-all")) execute(argv[0]);
        if (is("fail-late") && getchar() == EOF) printf("results\n");
        return 0;
    }

    for (int other = 0; other < rank; other++) MPI_Recv(&word, 1, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (is("signal")) raise(number);
    if (is("crash-inside")) MPI_Comm_rank(MPI_COMM_WORLD, (int *)sizeof(int));
    if (is("exit")) exit(number);
    if (is("abort-while-reading")) {
        static pthread_barrier_t locked;
        pthread_t reader;
        pthread_barrier_init(&locked, NULL, 2);
        pthread_create(&reader, NULL, hold_stdin, &locked);
        pthread_barrier_wait(&locked);
    }
    if (is("abort") || is("abort-while-reading")) {
        if (argc > 3) fputs("in a file", fopen(argv[3], "w"));
        printf("last words");
        MPI_Abort(MPI_COMM_WORLD, number);
    }
    if (is("fork")) {
        if (fork() == 0) exit(7);
        wait(NULL);
    }
    if (is("leave-a-child")) {
        while (fork() == 0) pause();
        exit(0);
    }
    if (is("run") && system(argv[2]) != 0) exit(8);
    for (int other = 0; other < rank; other++) MPI_Send(&word, 1, MPI_INT, other, 0, MPI_COMM_WORLD);
    MPI_Finalize();
    if (is("exec") || is("exec-all")) execute(argv[0]);
    if (is("exec-late")) execlp("sh", "sh", "-c", "sleep 1; exec \"$0\" ok", argv[0], NULL);
    return is("fail-late") ? number : 0;
}
