/* Times each kind of object with few and with many alive at once, to show that no cost grows with their number.
 *
 *   objects COUNT [CASE...]     on two ranks; prints "CASE NANOSECONDS_PER_OBJECT" */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define EACH for (int i = 0; i < n; i++)
#define BACKWARDS for (int i = n - 1; i >= 0; i--)

static int rank, other, n, *ints;
static long *in, *out;
static MPI_Request *requests;

static void expect(int ok) {
    if (!ok) MPI_Abort(WORLD, 1);
}

static void wait_all(void) { MPI_Waitall(n, requests, MPI_STATUSES_IGNORE); }

/* Rank 1 starts only when rank 0 has started all. */
static void be_late(void) {
    if (rank) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

static void release_late(void) {
    if (!rank) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
}

static void post_receives(void) {
    EACH MPI_Irecv(in + i, 1, MPI_LONG, other, i + 1, WORLD, requests + i);
}

static void receives(void) {
    post_receives();
    MPI_Barrier(WORLD);
    BACKWARDS MPI_Send(out + i, 1, MPI_LONG, other, i + 1, WORLD);
    wait_all();
}

static void unexpected(void) {
    EACH MPI_Isend(out + i, 1, MPI_LONG, other, i + 1, WORLD, requests + i);
    BACKWARDS MPI_Recv(in + i, 1, MPI_LONG, other, i + 1, WORLD, MPI_STATUS_IGNORE);
    wait_all();
}

static void probes(void) {
    EACH MPI_Isend(out + i, 1, MPI_LONG, other, i + 1, WORLD, requests + i);
    BACKWARDS MPI_Probe(MPI_ANY_SOURCE, i + 1, WORLD, MPI_STATUS_IGNORE);
    EACH MPI_Recv(in + i, 1, MPI_LONG, other, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    wait_all();
}

static void synchronous(void) {
    EACH MPI_Issend(out + i, 1, MPI_LONG, other, i + 1, WORLD, requests + i);
    BACKWARDS MPI_Recv(in + i, 1, MPI_LONG, other, i + 1, WORLD, MPI_STATUS_IGNORE);
    wait_all();
}

static void buffered(void) {
    int size = n * (MPI_BSEND_OVERHEAD + 8);
    void *room = malloc(size);
    MPI_Buffer_attach(room, size);
    be_late();
    EACH MPI_Bsend(out + i, 1, MPI_LONG, other, 1, WORLD);
    release_late();
    EACH MPI_Recv(in + i, 1, MPI_LONG, other, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&room, &size);
    free(room);
}

static void waitany(void) {
    post_receives();
    EACH MPI_Send(out + i, 1, MPI_LONG, other, i + 1, WORLD);
    EACH MPI_Waitany(n, requests, ints, MPI_STATUS_IGNORE);
}

static void testall(void) {
    post_receives();
    EACH MPI_Send(out + i, 1, MPI_LONG, other, i + 1, WORLD);
    for (int done = 0; !done;) MPI_Testall(n, requests, &done, MPI_STATUSES_IGNORE);
}

static void cancel_receives(void) {
    EACH MPI_Irecv(in + i, 1, MPI_LONG, other, 1, WORLD, requests + i);
    BACKWARDS MPI_Cancel(requests + i);
    wait_all();
}

static void cancel_sends(void) {
    EACH MPI_Issend(out + i, 1, MPI_LONG, other, 1, WORLD, requests + i);
    BACKWARDS MPI_Cancel(requests + i);
    wait_all();
}

/* A probe drops the cancelled half before the receiver hears of the cancels. */
static void cancel_probed(void) {
    if (!rank) EACH MPI_Issend(out + i, 1, MPI_LONG, 1, 1 + (i >= n / 2), WORLD, requests + i);
    release_late(), be_late(), MPI_Barrier(WORLD);
    if (!rank) for (int i = 0; i < n / 2; i++) MPI_Cancel(requests + i);
    else usleep(n), MPI_Iprobe(0, 1, WORLD, ints, MPI_STATUS_IGNORE);
    release_late(), be_late();
    if (!rank) wait_all();
    else for (int i = n / 2; i < n; i++) MPI_Recv(in, 1, MPI_LONG, 0, 2, WORLD, MPI_STATUS_IGNORE), expect(*in == i);
}

static void persistent(void) {
    EACH rank ? MPI_Recv_init(in + i, 1, MPI_LONG, 0, i, WORLD, requests + i)
              : MPI_Send_init(out + i, 1, MPI_LONG, 1, i, WORLD, requests + i);
    MPI_Startall(n, requests), wait_all();
    EACH MPI_Request_free(requests + i);
}

#if MPI_VERSION >= 4
static void start_partitioned(void) {
    EACH rank ? MPI_Precv_init(in + i, 1, 1, MPI_LONG, 0, i, WORLD, MPI_INFO_NULL, requests + i)
              : MPI_Psend_init(out + i, 1, 1, MPI_LONG, 1, i, WORLD, MPI_INFO_NULL, requests + i);
    MPI_Startall(n, requests);
    MPI_Barrier(WORLD);
}

static void partitioned(void) {
    start_partitioned();
    if (!rank) EACH MPI_Pready(0, requests[i]);
    wait_all();
    EACH MPI_Request_free(requests + i);
}

/* In the cases named "singly", operations end one at a time while all others are under way. */
static void partitioned_singly(void) {
    start_partitioned();
    EACH {
        if (!rank) MPI_Pready(0, requests[i]);
        MPI_Wait(requests + i, MPI_STATUS_IGNORE), MPI_Barrier(WORLD);
        expect(!rank || in[i] == i), MPI_Request_free(requests + i);
    }
}

static void partitions(void) {
    if (rank) MPI_Precv_init(in, n, 1, MPI_LONG, 0, 0, WORLD, MPI_INFO_NULL, requests);
    else MPI_Psend_init(out, n, 1, MPI_LONG, 1, 0, WORLD, MPI_INFO_NULL, requests);
    MPI_Start(requests);
    if (!rank) BACKWARDS MPI_Pready(i, *requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE), MPI_Request_free(requests);
}

static void persistent_collectives(void) {
    EACH MPI_Allreduce_init(out + i, in + i, 1, MPI_LONG, MPI_SUM, WORLD, MPI_INFO_NULL, requests + i);
    be_late(), MPI_Startall(n, requests), release_late(), wait_all();
    EACH MPI_Request_free(requests + i);
}
#endif

static void iallreduces(void) {
    be_late();
    EACH MPI_Iallreduce(out + i, in + i, 1, MPI_LONG, MPI_SUM, WORLD, requests + i);
    release_late(), wait_all();
    expect(in[n - 1] == 2 * (n - 1));
}

/* Rank 0 waits for none before the end, so its operations go on unasked while it is in other calls. */
static void ibarriers_unasked(void) {
    enum { MOST = 400 };
    MPI_Comm all[MOST];
    int count = n < MOST ? n : MOST;
    for (int i = 0; i < count; i++) MPI_Comm_dup(WORLD, all + i);
    for (int i = 0; i < count; i++) {
        MPI_Ibarrier(all[i], requests + i);
        if (rank) MPI_Wait(requests + i, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD), MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < count; i++) MPI_Comm_free(all + i);
}

static void ibarriers_singly(void) {
    MPI_Comm *all = malloc(n * sizeof *all);
    be_late();
    EACH MPI_Comm_idup(WORLD, all + i, requests + i);
    release_late(), wait_all();
    if (!rank) EACH MPI_Ibarrier(all[i], requests + i);
    EACH {
        if (rank) MPI_Ibarrier(all[i], requests + i);
        MPI_Wait(requests + i, MPI_STATUS_IGNORE), MPI_Barrier(WORLD);
    }
    EACH MPI_Comm_free(all + i);
    free(all);
}

static void attributes(void) {
    long *found;
    EACH MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, ints + i, NULL);
    EACH MPI_Comm_set_attr(WORLD, ints[i], out + i);
    EACH MPI_Comm_get_attr(WORLD, ints[i], &found, &(int){0}), expect(*found == i);
    EACH MPI_Comm_delete_attr(WORLD, ints[i]), MPI_Comm_free_keyval(ints + i);
}

/* Makes so many objects, and frees them oldest first. */
#define KIND(name, Type, make, free_one)    \
    static void name(void) {                \
        Type *all = malloc(n * sizeof *all); \
        EACH make;                          \
        EACH free_one;                      \
        free(all);                          \
    }

KIND(datatypes, MPI_Datatype, (MPI_Type_vector(2, 1, i + 2, MPI_INT, all + i), MPI_Type_commit(all + i)),
     MPI_Type_free(all + i))
KIND(communicators, MPI_Comm, MPI_Comm_dup(WORLD, all + i), MPI_Comm_free(all + i))
KIND(infos, MPI_Info, (MPI_Info_create(all + i), MPI_Info_set(all[i], "key", "value")), MPI_Info_free(all + i))
KIND(groups, MPI_Group, MPI_Comm_group(WORLD, all + i), MPI_Group_free(all + i))
KIND(blocks, void *, MPI_Alloc_mem(8 + i % 500, MPI_INFO_NULL, all + i), MPI_Free_mem(all[i]))

static void attachments(void) {
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    BACKWARDS MPI_Win_attach(window, in + i, sizeof *in);
    EACH MPI_Win_detach(window, in + i);
    MPI_Win_free(&window);
}

static void rgets(void) {
    MPI_Win window;
    MPI_Win_create(out, n * sizeof *out, sizeof *out, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    EACH MPI_Rget(in + i, 1, MPI_LONG, other, i, 1, MPI_LONG, window, requests + i);
    wait_all(), expect(in[n - 1] == n - 1);
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
}

int main(int argc, char **argv) {
#define CASE(name) {#name, name}
    static const struct { const char *name; void (*run)(void); } CASES[] = {
        CASE(receives), CASE(unexpected), CASE(probes), CASE(synchronous), CASE(buffered), CASE(waitany), CASE(testall),
        CASE(cancel_receives), CASE(cancel_sends), CASE(persistent), CASE(iallreduces), CASE(attributes),
        CASE(infos), CASE(datatypes), CASE(communicators), CASE(groups), CASE(blocks), CASE(attachments), CASE(rgets),
        CASE(cancel_probed), CASE(ibarriers_unasked), CASE(ibarriers_singly),
#if MPI_VERSION >= 4
        CASE(partitioned), CASE(partitions), CASE(persistent_collectives), CASE(partitioned_singly),
#endif
    };
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    other = !rank, n = argc > 1 ? atoi(argv[1]) : 1000;
    in = calloc(n, sizeof *in), out = calloc(n, sizeof *out), ints = calloc(n, sizeof *ints);
    requests = calloc(n, sizeof *requests);
    EACH out[i] = i;
    for (size_t at = 0; at < sizeof CASES / sizeof *CASES; at++) {
        int is_chosen = argc < 3;
        for (int word = 2; word < argc; word++) is_chosen |= !strcmp(argv[word], CASES[at].name);
        if (!is_chosen) continue;
        MPI_Barrier(WORLD);
        double start = MPI_Wtime();
        CASES[at].run();
        MPI_Barrier(WORLD);
        if (!rank) printf("%s %.1f\n", CASES[at].name, 1e9 * (MPI_Wtime() - start) / n), fflush(stdout);
    }
    return MPI_Finalize();
}
