/* Threads that never call OpenSHMEM use global variables while it starts, forks and ends. */
#define _GNU_SOURCE
#include "../check.h"
#include <poll.h>
#include <pthread.h>
#include <shmem.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGES = 2048, WORDS = 512, STORED = 0, READ, SPAWNED, HANDLED };
static volatile long table[PAGES][WORDS];
static char stack[1 << 18];
static long word;

/* It is no global, so that it is right in any case. */
static struct { atomic_long sweeps[4]; atomic_int stop; int gate[2]; } *shared;

static void sweep(int column) {
    for (int page = 0; page < PAGES; page++) table[page][column]++;
    shared->sweeps[column]++;
}

static void block_signals(void) {
    sigset_t all;
    memset(&all, 0xff, sizeof all), pthread_sigmask(SIG_BLOCK, &all, NULL);
}

static void *stores(void *unused) {
    while (!shared->stop) sweep(STORED);
    return unused;
}

/* Only the kernel stores. */
static void *reads(void *unused) {
    int ends[2];
    CHECK(!pipe(ends));
    for (; !shared->stop; shared->sweeps[READ]++)
        for (int page = 0; page < PAGES; page++) {
            long next = table[page][READ] + 1;
            CHECK(write(ends[1], &next, sizeof next) == sizeof next);
            CHECK(read(ends[0], (long *)&table[page][READ], sizeof next) == sizeof next);
        }
    return unused;
}

static void *one_sweep(void *unused) { return sweep(SPAWNED), unused; }

static void *spawns(void *unused) {
    for (pthread_t id; !shared->stop; pthread_join(id, NULL)) CHECK(!pthread_create(&id, NULL, one_sweep, NULL));
    return unused;
}

/* The kernel restarts neither call after a handler. */
static void *polls(void *unused) {
    CHECK_EQ(poll(&(struct pollfd){.fd = shared->gate[0], .events = POLLIN}, 1, 100000), 1);
    return unused;
}

static void *epolls(void *unused) {
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    CHECK(!epoll_ctl(set, EPOLL_CTL_ADD, shared->gate[0], &event)), CHECK_EQ(epoll_wait(set, &event, 1, -1), 1);
    return unused;
}

/* It blocks even the signals that glibc keeps for itself. */
static void *deaf(void *then) {
    CHECK(!syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(long){-1}, NULL, 8));
    shared->sweeps[HANDLED]++;
    if (then) for (;;) word++, usleep(1);
    return polls(NULL);
}

static void on_alarm(int signal) { (void)signal, sweep(HANDLED); }

int main(int argc, char **argv) {
    void *(*bodies[])(void *) = {polls, epolls, stores, reads, spawns, deaf};
    int count = argc > 1 ? 6 : 5, level, status;
    pthread_t ids[6];
    pthread_attr_t in_globals;
    sigset_t none;
    shared = calloc(1, sizeof *shared), CHECK(!pipe(shared->gate));
    pthread_attr_init(&in_globals), pthread_attr_setstack(&in_globals, stack, sizeof stack);
    block_signals();
    for (int n = 0; n < count; n++)
        CHECK(!pthread_create(ids + n, bodies[n] == stores ? &in_globals : NULL, bodies[n], argc > 2 ? argv : NULL));
    while (!shared->sweeps[STORED] || !shared->sweeps[READ] || shared->sweeps[HANDLED] < count - 5) usleep(1000);
    usleep(100000);
    shared->sweeps[HANDLED] = 0;
    sigemptyset(&none), pthread_sigmask(SIG_SETMASK, &none, NULL), signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL);

    shmem_init_thread(SHMEM_THREAD_FUNNELED, &level);
    shmem_long_p(&word, 7, (shmem_my_pe() + 1) % shmem_n_pes()), shmem_barrier_all(), CHECK_EQ(word, 7);
    pid_t child = fork();
    if (!child) memset((void *)table, 0, sizeof table), _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    shmem_finalize();
    CHECK(write(shared->gate[1], "", 1) == 1), pthread_join(ids[0], NULL), pthread_join(ids[1], NULL);
    /* glibc still reaches all threads with its own signal. */
    if (count == 5) CHECK(!setgid(getgid()));

    block_signals();
    shared->stop = 1;
    for (int n = 2; n < count; n++) pthread_join(ids[n], NULL);
    for (int page = 0; page < PAGES; page++)
        for (int column = 0; column < 4; column++) CHECK_EQ(table[page][column], shared->sweeps[column]);
    return 0;
}
