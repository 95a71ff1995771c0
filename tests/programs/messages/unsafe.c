/* Programs that send more than the buffering budget holds before they receive. */
#include "scenario.h"
#include <sys/resource.h>

enum { LONGEST = 40000 };

static int length_of(int number) { return number % 1000 == 1 ? LONGEST : number % 10 ? 2000 : number % 20; }

static void flood(int to, int count, int polls) {
    unsigned char *data = filled(LONGEST, 0);
    for (int i = 0; i < count; i++) {
        MPI_Request request;
        data[0] = i;
        MPI_Isend(data, length_of(i), MPI_BYTE, to, i, WORLD, &request);
        while (polls && !is_done(request)) usleep(1000);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    free(data);
}

static void drain(int from, int count) {
    unsigned char *data = filled(LONGEST, 0), *in = filled(LONGEST, 1);
    for (int i = 0; i < count; i++) {
        MPI_Status status;
        data[0] = i;
        MPI_Recv(in, LONGEST, MPI_BYTE, from, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_TAG == i && bytes_of(&status) == length_of(i) && !memcmp(in, data, length_of(i)));
    }
    free(data), free(in);
}

static void shift(int count, int polls) {
    flood((rank + 1) % size, count, polls);
    drain((rank + size - 1) % size, count);
}

static long private_mib(void) {
    long resident, shared;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK_EQ(fscanf(file, "%*d %ld %ld", &resident, &shared), 2);
    fclose(file);
    return (resident - shared) * getpagesize() >> 20;
}

/* It takes two steps of growth, and the second time none. Then the memory comes back. */
static void ring(void) {
    shift(40000, 0);
    shift(40000, 0);
    int flag;
    for (double limit = MPI_Wtime() + 60; private_mib() > 40; usleep(1000)) {
        CHECK(MPI_Wtime() < limit);
        for (int i = 0; i < 100; i++) MPI_Iprobe(0, 0, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
    }
}

static void polling(void) { shift(12000, 1); }

/* A third rank stays outside MPI until the two are through. */
static void bystander(void) {
    const char *through = getenv("THROUGH");
    if (rank < 2) {
        flood(1 - rank, 12000, 0);
        drain(1 - rank, 12000);
        CHECK(!fclose(fopen(through, "w")));
    }
    while (access(through, F_OK)) usleep(10000);
}

/* Two other ranks keep talking until the two are through. */
static void chatter(void) {
    if (rank < 2) bystander();
    for (int through = rank < 2; !through; usleep(50000)) {
        through = !access(getenv("THROUGH"), F_OK);
        if (rank == 2) MPI_Send(&through, 1, MPI_INT, 3, 0, WORLD);
        else MPI_Recv(&through, 1, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

/* Rank 0 waits for a slow rank 2 and not for the flood, so that stays at its origin. */
static void held_back(void) {
    struct rusage usage;
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 2, 0, WORLD, MPI_STATUS_IGNORE);
        drain(1, 60000);
    } else if (rank == 1) {
        flood(0, 60000, 0);
    } else {
        sleep(3);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, WORLD);
    }
    getrusage(RUSAGE_SELF, &usage);
    CHECK(usage.ru_maxrss >> 10 < 64);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(ring), SCENARIO(polling), SCENARIO(bystander), SCENARIO(held_back),
     SCENARIO(chatter))
