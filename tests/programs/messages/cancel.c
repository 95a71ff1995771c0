/* Waiting for a cancelled send needs nothing of its receiver, and the message is either cancelled or received. */
#include "scenario.h"
#include <signal.h>

static int other;

/* Each rank learns the other's process, and can then be held outside MPI until that signals it. */
static void introduce(void) {
    int own = getpid();
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR2);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    MPI_Sendrecv(&own, 1, MPI_INT, 1 - rank, 0, &other, 1, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
}

static void await_signal(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR2);
    sigwait(&signals, &(int){0});
}

static int cancel(MPI_Request *request) {
    MPI_Status status;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    return was_cancelled(&status);
}

/* With `seen`, the receiver has probed the last one, so all are among its unmatched messages. */
static void unmatched_with(int seen) {
    enum { COUNT = 2000 };
    static MPI_Request requests[COUNT];
    unsigned char *data = filled(LARGE, 1);
    int flag;
    if (rank == 0) {
        for (int i = 0; i < COUNT; i++) MPI_Issend(data, i % 500 ? i : LARGE, MPI_BYTE, 1, i, WORLD, &requests[i]);
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        await_signal();
        for (int i = 0; i < COUNT; i++) CHECK(cancel(&requests[i]));
        CHECK_EQ(kill(other, SIGUSR2), 0);
        MPI_Ssend(data, 7, MPI_BYTE, 1, COUNT, WORLD);
    } else {
        if (seen) MPI_Probe(0, COUNT - 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, WORLD);
        CHECK_EQ(kill(other, SIGUSR2), 0);
        await_signal();
        MPI_Iprobe(0, COUNT / 2, WORLD, &flag, MPI_STATUS_IGNORE);
        CHECK(!flag);
        expect_message(7, 0, MPI_ANY_TAG, WORLD, 1);
    }
    free(data);
}

static void unmatched(void) {
    introduce();
    unmatched_with(0);
    unmatched_with(1);
}

/* The receiver matches a long message, by a receive or a matched probe, and leaves MPI before its data has come. */
static void matched(void) {
    enum { BYTES = 8 * LARGE };
    introduce();
    for (int probes = 0; probes < 2; probes++) {
        unsigned char *data = filled(BYTES, rank);
        MPI_Request request;
        MPI_Message message;
        if (rank == 0) {
            MPI_Isend(data, BYTES, MPI_BYTE, 1, 0, WORLD, &request);
            await_signal();
            CHECK(!cancel(&request));
            memset(data, 0, BYTES);
            CHECK_EQ(kill(other, SIGUSR2), 0);
        } else {
            MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
            if (probes) MPI_Mprobe(0, 0, WORLD, &message, MPI_STATUS_IGNORE);
            else MPI_Irecv(data, BYTES, MPI_BYTE, 0, 0, WORLD, &request);
            CHECK_EQ(kill(other, SIGUSR2), 0);
            await_signal();
            if (probes) MPI_Imrecv(data, BYTES, MPI_BYTE, &message, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            CHECK(holds(data, BYTES, 0));
        }
        MPI_Barrier(WORLD);
        free(data);
    }
}

/* The receiver gets just those that were not cancelled, whole and in order, however the two race. */
static void racing(void) {
    enum { COUNT = 3000 };
    static const int sizes[] = {4, 3000, 40000, 300000};
    static char arrived[COUNT], cancelled[COUNT];
    unsigned char *data = filled(LARGE, 1), *in = filled(LARGE, 2);
    MPI_Request request;
    MPI_Status status;
    for (int i = 0; rank == 0 && i < COUNT; i++) {
        (i % 3 ? MPI_Issend : MPI_Isend)(data, sizes[i % 4], MPI_BYTE, 1, i, WORLD, &request);
        for (int delay = rand() % 12; delay > 0; delay--) is_done(request);
        cancelled[i] = cancel(&request);
    }
    if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, 1, COUNT, WORLD);
    for (int last = -1; rank == 1; arrived[last] = 1) {
        if (rand() % 2) MPI_Probe(0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(in, LARGE, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_TAG > last);
        if ((last = status.MPI_TAG) == COUNT) break;
        CHECK(bytes_of(&status) == sizes[last % 4] && !memcmp(in, data, sizes[last % 4]));
        memset(in, 0, sizes[last % 4]);
    }
    MPI_Bcast(cancelled, COUNT, MPI_CHAR, 0, WORLD);
    for (int i = 0; rank == 1 && i < COUNT; i++) CHECK(arrived[i] != cancelled[i]);
    free(data), free(in);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(unmatched), SCENARIO(matched), SCENARIO(racing))
