/* Handles that a program never frees. */
#include "check.h"
#include <sys/resource.h>

#define WORLD MPI_COMM_WORLD

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void ignore(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code; }

static int deletions;
static int count_deletion(MPI_Datatype type, int key, void *value, void *state) {
    return (void)type, (void)key, (void)value, (void)state, deletions++, MPI_SUCCESS;
}

static MPI_Datatype input_of(MPI_Datatype type) {
    int count;
    MPI_Type_get_contents(type, 1, 0, 1, &count, NULL, &type);
    return type;
}

/* What the peers give again and again at no cost. */
static void repeated(void) {
    MPI_Datatype pair, outer, real;
    MPI_Errhandler handler;
    MPI_Group group;
    MPI_Request request;
    MPI_Win win;
    int *cell, word = 0;
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_contiguous(3, pair, &outer);
    MPI_Comm_create_errhandler(ignore, &handler), MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Win_allocate(sizeof *cell, 1, MPI_INFO_NULL, WORLD, &cell, &win), MPI_Win_lock_all(0, win);
    long before = peak_kib();
    for (int step = 0; step < 200000; step++) {
        MPI_Comm_group(WORLD, &group), MPI_Win_get_group(win, &group), input_of(outer);
        MPI_Type_create_f90_real(6, 30, &real), MPI_Comm_get_errhandler(MPI_COMM_SELF, &handler);
        MPI_Rput(&word, 1, MPI_INT, 0, 0, 1, MPI_INT, win, &request);
        MPI_Isend(&word, 1, MPI_INT, 0, 0, WORLD, &request), MPI_Recv(cell, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK(peak_kib() < before + 2048);
    MPI_Win_unlock_all(win), MPI_Win_free(&win);
}

/* Short sends that nobody waits for. The first rounds fill the network's buffers. */
static void sends(void) {
    MPI_Request request;
    int rank, word = 0, answer;
    long before = 0;
    MPI_Comm_rank(WORLD, &rank);
    for (int step = 0; step < 30000; step++) {
        if (step == 5000) before = peak_kib();
        MPI_Isend(&word, 1, MPI_INT, !rank, 0, WORLD, &request);
        if (step % 10 == 9)
            for (int n = 0; n < 10; n++) MPI_Recv(&answer, 1, MPI_INT, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK(peak_kib() < before + 1024);
}

/* Each reference must be freed, and none is freed with another. */
static void counted(void) {
    MPI_Comm copy;
    MPI_Group first, second, stale;
    MPI_Datatype pair, outer, inputs[2];
    int size, key;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN), MPI_Comm_split(WORLD, 0, 0, &copy);
    MPI_Comm_group(copy, &first), MPI_Comm_group(copy, &second), MPI_Comm_free(&copy), stale = second;
    CHECK(!MPI_Group_free(&first) && !MPI_Group_size(second, &size) && size == 1 && !MPI_Group_free(&second));
    CHECK_FAILS(MPI_Group_size(stale, &size), MPI_ERR_GROUP);

    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_contiguous(3, pair, &outer);
    inputs[0] = input_of(outer), inputs[1] = input_of(outer), MPI_Type_free(&pair), pair = inputs[1];
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &key, NULL), MPI_Type_set_attr(pair, key, NULL);
    CHECK(!MPI_Type_free(inputs) && !deletions && !MPI_Type_size(pair, &size) && size == 8);
    CHECK(!MPI_Type_free(inputs + 1) && deletions == 1);
    CHECK_FAILS(MPI_Type_size(pair, &size), MPI_ERR_TYPE);
    CHECK(!MPI_Type_size(input_of(outer), &size) && size == 8);
}

static void first_operand(void *in, void *inout, int *len, MPI_Datatype *type) {
    (void)type, memcpy(inout, in, *len * sizeof(int));
}

/* More objects than handles with a generation. */
static void millions(void) {
    MPI_Op op;
    MPI_Errhandler handler;
    int one = 1, two = 2;
    for (int step = 0; step < 2200000; step++) MPI_Op_create(first_operand, 0, &op);
    MPI_Reduce_local(&one, &two, 1, MPI_INT, MPI_Op_fromint(MPI_Op_toint(op))), CHECK_EQ(two, 1);
    MPI_Op_free(&op);
    for (int step = 0; step < 200000; step++) MPI_Comm_create_errhandler(ignore, &handler);
    MPI_Errhandler_free(&handler);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    MPI_Init(NULL, NULL);
    if (!strcmp(argv[1], "repeated")) repeated();
    else if (!strcmp(argv[1], "sends")) sends();
    else if (!strcmp(argv[1], "counted")) counted();
    else CHECK(!strcmp(argv[1], "millions")), millions();
    return MPI_Finalize();
}
