/* Every rank waits for what never comes. The argument says what else the last rank has set up.
 * A handler that runs prints "rang" and exits with 3. */
#include <mpi.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { SECONDS = 6 };

static void ring(int number) {
    (void)number;
    _exit(write(1, "rang\n", 5) == 5 ? 3 : 4);
}

static void ring_on_thread(union sigval value) { ring(value.sival_int); }

static void arm(clockid_t clock, int notify, int seconds) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = notify, .sigev_signo = SIGWINCH, .sigev_notify_function = ring_on_thread};
    if (timer_create(clock, &event, &timer)) _exit(5);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, NULL);
}

static void set_up(const char *what) {
    if (!strcmp(what, "alarm")) alarm(SECONDS);
    if (!strcmp(what, "posix")) signal(SIGWINCH, ring), arm(CLOCK_MONOTONIC, SIGEV_SIGNAL, SECONDS);
    if (!strcmp(what, "thread")) arm(CLOCK_REALTIME, SIGEV_THREAD, SECONDS);
    if (!strcmp(what, "handler")) {
        signal(SIGUSR2, ring);
        pid_t parent = getpid();
        if (!fork()) sleep(SECONDS), _exit(kill(parent, SIGUSR2));
    }
    if (!strcmp(what, "runtime")) {
        int usual[] = {SIGINT, SIGPIPE, SIGQUIT, SIGSEGV, SIGTERM, SIGPROF, SIGXCPU};
        for (size_t at = 0; at < sizeof usual / sizeof *usual; at++) signal(usual[at], ring);
        setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = 1000}, NULL);
        arm(CLOCK_PROCESS_CPUTIME_ID, SIGEV_SIGNAL, 1000);
        arm(CLOCK_MONOTONIC, SIGEV_NONE, 1000);
        arm(CLOCK_MONOTONIC, SIGEV_SIGNAL, 0);
    }
}

int main(int argc, char **argv) {
    int rank, size, word;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == size - 1) set_up(argv[1]);
    MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
