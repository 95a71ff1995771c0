/* Other threads' blocking transfers, and another rank's puts into a global, are under way while OpenSHMEM starts. */
#include "../check.h"
#include <pthread.h>
#include <shmem.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

enum { WRITE, WRITEV, SEND, SENDMSG, RECV, RECVMSG, CALLS, LEN = 1 << 20 };
static char exposed[64 << 20], *sent, (*received)[LEN];
static int ends[CALLS][2];
static atomic_int started;
static MPI_Win win;

static void *transfer(void *which) {
    int call = (long)which, end = ends[call][1];
    char *data = call < RECV ? sent : received[call];
    struct iovec parts[] = {{data, 3}, {data + 3, LEN / 2}, {data + 3 + LEN / 2, LEN / 2 - 3}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = 3};
    started++;
    CHECK_EQ(call == WRITE     ? write(end, data, LEN)
             : call == WRITEV  ? writev(end, parts, 3)
             : call == SEND    ? send(end, data, LEN, 0)
             : call == SENDMSG ? sendmsg(end, &header, 0)
             : call == RECV    ? recv(end, data, LEN, MSG_WAITALL)
                               : recvmsg(end, &header, MSG_WAITALL),
             LEN);
    return NULL;
}

static void *stuck(void *unused) {
    int unread[2];
    CHECK(!pipe(unread));
    started++;
    CHECK_EQ(write(unread[1], sent, LEN), LEN);
    return unused;
}

int main(void) {
    int rank, level;
    pthread_t ids[CALLS], cancelled;
    void *result;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level), MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sent = malloc(LEN), received = malloc(CALLS * LEN);
    for (int at = 0; at < LEN; at++) sent[at] = at % 251;
    for (long call = 0; call < CALLS; call++) {
        CHECK(!(call < SEND ? pipe(ends[call]) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends[call])));
        if (call >= RECV) CHECK_EQ(write(ends[call][0], sent, 10), 10);
        CHECK(!pthread_create(ids + call, NULL, transfer, (void *)call));
    }
    CHECK(!pthread_create(&cancelled, NULL, stuck, NULL));
    while (started <= CALLS) usleep(1000);
    usleep(200000);

    /* The target takes long to move this, and the origin's timer sends the puts meanwhile. */
    if (rank == 1) memset(exposed, 1, sizeof exposed);
    MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_Win_fence(0, win);
    for (int at = 0; at < 8 && rank == 0; at++) MPI_Put(sent + 7, 1, MPI_CHAR, 1, 8192 + 64 * at, 1, MPI_CHAR, win);
    shmem_init();
    MPI_Win_fence(0, win);
    for (int at = 0; at < 8 && rank == 1; at++) CHECK_EQ(exposed[8192 + 64 * at], 7);
    MPI_Win_free(&win);

    for (int call = 0; call < CALLS; call++) {
        if (call >= RECV) CHECK_EQ(write(ends[call][0], sent + 10, LEN - 10), LEN - 10);
        for (long at = 0, got; call < RECV && at < LEN; at += got)
            CHECK((got = read(ends[call][0], received[call] + at, LEN - at)) > 0);
        pthread_join(ids[call], NULL), CHECK(!memcmp(sent, received[call], LEN));
    }
    pthread_cancel(cancelled), pthread_join(cancelled, &result), CHECK(result == PTHREAD_CANCELED);
    shmem_finalize(), MPI_Finalize();
    return 0;
}
