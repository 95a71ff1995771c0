/* Data arrives whole by every protocol, and nothing else is written. */
#include "scenario.h"

#include <sys/mman.h>

enum { UNTOUCHED = 0xee, GUARD = 64, RUN = 7, STRIDE = 11 };

static const int switches[] = {2, 40, 104, 2 << 10, 8 << 10, 16 << 10, 24 << 10, 64 << 10, 128 << 10, 256 << 10, LARGE};

static size_t place(size_t at, int strided) {
    return strided ? at / RUN * STRIDE + at % RUN : at;
}

/* `bytes` bytes in a row, or in runs with gaps between them. */
static MPI_Datatype layout(int bytes, int strided) {
    MPI_Datatype types[] = {MPI_DATATYPE_NULL, MPI_BYTE}, type;
    int lengths[] = {1, bytes % RUN};
    MPI_Aint places[] = {0, place(bytes - bytes % RUN, strided)};
    MPI_Type_vector(bytes / RUN, RUN, strided ? STRIDE : RUN, MPI_BYTE, &types[0]);
    MPI_Type_create_struct(2, lengths, places, types, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&types[0]);
    return type;
}

/* Rank 0 sends `sent` bytes to the last rank, which has room for `room`. The bits of `variant` choose
 * the two layouts, the mode, and which side comes first. */
static void transfer(int sent, int room, int variant) {
    int strided_out = variant & 1, strided_in = variant & 2, synchronous = variant & 4, early = variant & 8;
    int last = size - 1, arrives = sent < room ? sent : room;
    size_t span = place(sent > room ? sent : room, 1) + GUARD;
    unsigned char *out = malloc(span), *in = malloc(span);
    MPI_Datatype out_type = layout(sent, strided_out), in_type = layout(room, strided_in);
    MPI_Request send = MPI_REQUEST_NULL, receive;
    MPI_Status status;

    memset(in, UNTOUCHED, span);
    if (rank == last && early) MPI_Irecv(in, 1, in_type, 0, 5, WORLD, &receive);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        for (int at = 0; at < sent; at++) out[place(at, strided_out)] = byte_at(at, variant);
        (synchronous ? MPI_Issend : MPI_Isend)(out, 1, out_type, last, 5, WORLD, &send);
    }
    if (rank == last && !early) {
        MPI_Probe(0, 5, WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(in, 1, in_type, 0, 5, WORLD, &receive);
    }
    MPI_Type_free(&out_type);
    MPI_Type_free(&in_type);
    if (rank == last) {
        CHECK_FAILS(MPI_Wait(&receive, &status), sent > room ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        CHECK_EQ(bytes_of(&status), arrives);
        for (int at = 0; at < arrives; at++) {
            CHECK(in[place(at, strided_in)] == byte_at(at, variant));
            in[place(at, strided_in)] = UNTOUCHED;
        }
        for (size_t at = 0; at < span; at++) CHECK(in[at] == UNTOUCHED);
    }
    CHECK_EQ(MPI_Wait(&send, MPI_STATUS_IGNORE), MPI_SUCCESS);
    free(out);
    free(in);
}

static void sizes(void) {
    for (int i = 0; i < LENGTH(switches); i++)
        for (int bytes = switches[i] - 2; bytes <= switches[i] + 1; bytes++)
            for (int variant = 0; variant < 16; variant++) transfer(bytes, bytes + variant % 3 * 9, variant);
}

static void truncation(void) {
    return_errors();
    for (int i = 0; i < LENGTH(switches); i++)
        for (int variant = 0; variant < 16; variant++) {
            transfer(switches[i], switches[i] - 1, variant);
            transfer(switches[i] + 1, switches[i] / 2, variant);
            transfer(switches[i], 0, variant);
        }
}

static void fatal_truncation(void) {
    transfer(12, 8, 0);
}

static void synchronous(void) {
    int value = 4;
    MPI_Request request;
    if (rank == 0) {
        MPI_Issend(&value, 1, MPI_INT, 1, 0, WORLD, &request);
        MPI_Barrier(WORLD);
        CHECK(!is_done(request));
        MPI_Barrier(WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        MPI_Barrier(WORLD);
        MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

static void shifts(void) {
    int right = (rank + 1) % size, left = (rank + size - 1) % size;
    for (int i = 0; i < LENGTH(switches); i++)
        for (int form = 0; form < 5; form++) {
            int bytes = switches[i];
            unsigned char *out = filled(bytes, rank), *in = filled(bytes, rank);
            MPI_Request request;
            MPI_Status status;
            if (form == 0) {
                MPI_Sendrecv(out, bytes, MPI_BYTE, right, i, in, bytes, MPI_BYTE, left, i, WORLD, &status);
            } else if (form == 1) {
                MPI_Sendrecv_replace_c(in, bytes, MPI_BYTE, right, i, left, MPI_ANY_TAG, WORLD, &status);
            } else if (form == 2) {
                MPI_Isendrecv(out, bytes, MPI_BYTE, right, i, in, bytes, MPI_BYTE, left, i, WORLD, &request);
            } else if (form == 3) {
                MPI_Isendrecv_replace(in, bytes, MPI_BYTE, right, i, left, i, WORLD, &request);
            } else {
                MPI_Irecv_c(in, bytes, MPI_BYTE, left, i, WORLD, &request);
                MPI_Barrier(WORLD);
                MPI_Rsend(out, bytes, MPI_BYTE, right, i, WORLD);
            }
            if (form >= 2) MPI_Wait(&request, &status);
            CHECK(status.MPI_SOURCE == left && status.MPI_TAG == i && bytes_of(&status) == bytes);
            CHECK(holds(in, bytes, left));
            free(out);
            free(in);
        }
}

/* The sender's untouched pages all share one page of zeros, which halves the memory that this takes. */
static void huge(void) {
    const MPI_Count bytes = (2ll << 30) + 100, step = (4 << 20) + 1;
    unsigned char *data = calloc(bytes, 1);
    CHECK(data);
    if (rank == 0) {
        for (MPI_Count at = 0; at < bytes; at += step) fill(data + at, 8, at / step);
        fill(data + bytes - 200, 200, -1);
        MPI_Send_c(data, bytes, MPI_BYTE, 1, 0, WORLD);
    } else {
        static const unsigned char zeros[4096];
        MPI_Status status;
        MPI_Count count;
        memset(data, UNTOUCHED, bytes);
        MPI_Recv_c(data, bytes, MPI_BYTE, 0, 0, WORLD, &status);
        MPI_Get_count_c(&status, MPI_BYTE, &count);
        CHECK_EQ(count, bytes);
        CHECK_EQ(bytes_of(&status), MPI_UNDEFINED);
        for (MPI_Count at = 0; at < bytes; at += step) {
            CHECK(holds(data + at, 8, at / step));
            memset(data + at, 0, 8);
        }
        CHECK(holds(data + bytes - 200, 200, -1));
        memset(data + bytes - 200, 0, 200);
        for (MPI_Count at = 0; at < 2ll << 30; at += sizeof zeros) CHECK(!memcmp(data + at, zeros, sizeof zeros));
    }
    free(data);
}

/* Bursts of many lengths and alignments go to both neighbors, whose receives come early or late. */
static void rally(int longest, int rounds) {
    enum { BURST = 6 };
    int room = longest + 4096;
    unsigned char *out = malloc(BURST * room), *in = malloc(BURST * room);
    unsigned seed = 7;
    for (int round = 0; round < rounds; round++) {
        MPI_Request requests[2 * BURST];
        int starts[BURST], lengths[BURST];
        for (int k = 0; k < BURST; k++) {
            starts[k] = k * room + rand_r(&seed) % 4096;
            lengths[k] = rand_r(&seed) % longest >> rand_r(&seed) % 3;
            fill(out + starts[k], lengths[k], round + k + rank);
            MPI_Isend(out + starts[k], lengths[k], MPI_BYTE, (rank + (k % 2 ? 1 : size - 1)) % size, k, WORLD, &requests[k]);
        }
        if (round % 3 == 0) MPI_Barrier(WORLD);
        for (int k = 0; k < BURST; k++)
            MPI_Irecv(in + starts[k] / 2 * 2, lengths[k], MPI_BYTE, MPI_ANY_SOURCE, k, WORLD, &requests[BURST + k]);
        MPI_Waitall(2 * BURST, requests, MPI_STATUSES_IGNORE);
        for (int k = 0; k < BURST; k++)
            CHECK(holds(in + starts[k] / 2 * 2, lengths[k], round + k + (rank + (k % 2 ? size - 1 : 1)) % size));
    }
    free(out);
    free(in);
}

static void rallies(void) {
    rally(196 << 10, 60);
}

/* Each message is one packet. */
static void short_rallies(void) {
    rally(8 << 10, 400);
}

/* With each rank in turn, as often as makes a pair trade chunks. The ranks are a power of two. */
static void all_pairs(void) {
    enum { BYTES = 4096 };
    unsigned char *out = filled(BYTES, rank), *in = filled(BYTES, -1);
    for (int k = 0; k < 20 * size; k++) {
        int other = rank ^ k / 20;
        MPI_Sendrecv(out, BYTES, MPI_BYTE, other, 0, in, BYTES, MPI_BYTE, other, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(in, BYTES, other));
    }
    free(out);
    free(in);
}

/* Pairs swap several long messages of unequal lengths, so either side may run out of parts to answer with. */
static void exchanges(void) {
    enum { EACH = 3 };
    int other = size - 1 - rank;
    for (int round = 0; round < 24; round++) {
        MPI_Request requests[2 * EACH];
        unsigned char *out[EACH], *in[EACH];
        int lengths[EACH], done = 0;
        for (int k = 0; k < EACH; k++) {
            int bytes = (LARGE >> (round + k + rank) % 4) + round;
            lengths[k] = (LARGE >> (round + k + other) % 4) + round;
            out[k] = filled(bytes, round + k + rank), in[k] = filled(lengths[k], -1);
            MPI_Irecv(in[k], lengths[k], MPI_BYTE, other, 0, WORLD, &requests[k]);
            (k == 1 ? MPI_Issend : MPI_Isend)(out[k], bytes, MPI_BYTE, other, 0, WORLD, &requests[EACH + k]);
        }
        while (round % 3 == rank % 3 && !done) MPI_Testall(2 * EACH, requests, &done, MPI_STATUSES_IGNORE);
        MPI_Waitall(2 * EACH, requests, MPI_STATUSES_IGNORE);
        for (int k = 0; k < EACH; k++) {
            CHECK(holds(in[k], lengths[k], round + k + other));
            free(out[k]);
            free(in[k]);
        }
    }
}

static void unreadable(void) {
    int bytes = 4 << 20;
    void *data = mmap(NULL, bytes, rank ? PROT_READ | PROT_WRITE : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (rank == 0) MPI_Send(data, bytes, MPI_BYTE, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(data, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(sizes), SCENARIO(truncation), SCENARIO(fatal_truncation),
     SCENARIO(synchronous), SCENARIO(shifts), SCENARIO(huge), SCENARIO(rallies), SCENARIO(short_rallies),
     SCENARIO(all_pairs), SCENARIO(exchanges), SCENARIO(unreadable))
