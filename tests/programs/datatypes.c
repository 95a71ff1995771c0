/* Datatypes through the C interface. The argument names the case. */
#include "check.h"

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#define WORLD MPI_COMM_WORLD
#define SAME(array, type, ...) CHECK(!memcmp(array, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})))

static MPI_Datatype type, other;

static void check_shape(MPI_Datatype of, MPI_Count size, MPI_Count lb, MPI_Count extent) {
    MPI_Count found[3];
    MPI_Type_size_c(of, &found[0]);
    MPI_Type_get_extent_c(of, &found[1], &found[2]);
    CHECK_EQ(found[0], size);
    CHECK_EQ(found[1], lb);
    CHECK_EQ(found[2], extent);
}

static void named(void) {
#define NAMED(handle, c_type, size) \
    do { \
        char name[MPI_MAX_OBJECT_NAME]; \
        int len; \
        check_shape(handle, size, 0, sizeof(c_type)); \
        MPI_Type_get_name(handle, name, &len); \
        CHECK(!strcmp(name, #handle) && len == (int)strlen(name)); \
    } while (0)
    NAMED(MPI_WCHAR, wchar_t, sizeof(wchar_t));
    NAMED(MPI_LONG_DOUBLE, long double, sizeof(long double));
    NAMED(MPI_C_BOOL, _Bool, 1);
    NAMED(MPI_C_COMPLEX, float _Complex, 8);
    NAMED(MPI_COUNT, MPI_Count, 8);
    NAMED(MPI_SHORT_INT, struct { short v; int i; }, 6);
    NAMED(MPI_DOUBLE_INT, struct { double v; int i; }, 12);
    NAMED(MPI_LONG_DOUBLE_INT, struct { long double v; int i; }, 20);

    char name[2 * MPI_MAX_OBJECT_NAME] = {0};
    int len;
    MPI_Type_dup(MPI_INT, &type);
    MPI_Type_set_name(type, memset(name, 'x', sizeof name - 1));
    MPI_Type_get_name(type, name, &len);
    CHECK_EQ(len, MPI_MAX_OBJECT_NAME - 1);
    MPI_Type_set_name(type, " caf\xe9  ");
    MPI_Type_get_name(type, name, &len);
    CHECK(!strcmp(name, " caf\xe9"));
    MPI_Type_dup(type, &other);
    MPI_Type_get_name(other, name, &len);
    CHECK_EQ(len, 0);
    MPI_Type_get_name(MPI_DATATYPE_NULL, name, &len);
    CHECK(!strcmp(name, "MPI_DATATYPE_NULL") && len == (int)strlen(name));
}

static void unnamed(void) {
    MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &type);
    CHECK_EQ(type, MPI_COMPLEX16);
    MPI_Type_create_f90_integer(10, &type);
    check_shape(type, 8, 0, 8);
    MPI_Type_create_f90_real(7, MPI_UNDEFINED, &type);
    check_shape(type, 8, 0, 8);
    MPI_Type_create_f90_real(7, MPI_UNDEFINED, &other);
    CHECK_EQ(type, other);
    CHECK_FAILS(MPI_Type_free(&other), MPI_ERR_TYPE);
    CHECK_FAILS(MPI_Type_create_f90_complex(34, 0, &other), MPI_ERR_ARG);
    MPI_Type_dup(type, &other);
    MPI_Type_get_contents(other, 0, 0, 1, NULL, NULL, &other);
    CHECK_EQ(type, other);

    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type);
    CHECK_EQ(type, MPI_DOUBLE_INT);
    MPI_Type_get_value_index(MPI_FLOAT, MPI_UINT64_T, &type);
    CHECK_EQ(type, MPI_DATATYPE_NULL);
    MPI_Type_get_value_index(MPI_C_DOUBLE_COMPLEX, MPI_INT, &type);
    CHECK_EQ(type, MPI_DATATYPE_NULL);
}

static int integers[16];
static MPI_Aint addresses[4];
static MPI_Count counts[8];
static MPI_Datatype inputs[2];

static void decode(int combiner, int n_integers, int n_addresses, int n_counts, int n_inputs) {
    MPI_Count n[4];
    int found;
    CHECK(!MPI_Type_get_envelope_c(type, &n[0], &n[1], &n[2], &n[3], &found));
    CHECK_EQ(found, combiner);
    SAME(n, MPI_Count, n_integers, n_addresses, n_counts, n_inputs);
    CHECK(!MPI_Type_get_contents_c(type, n[0], n[1], n[2], n[3], integers, addresses, counts, inputs));
}

static void contents(void) {
    MPI_Type_create_hvector(2, 3, -40, MPI_INT, &type);
    decode(MPI_COMBINER_HVECTOR, 2, 1, 0, 1);
    CHECK(integers[0] == 2 && integers[1] == 3 && addresses[0] == -40 && inputs[0] == MPI_INT);

    MPI_Type_indexed(2, (int[]){0, 3}, (int[]){7, -1}, MPI_INT, &type);
    decode(MPI_COMBINER_INDEXED, 5, 0, 0, 1);
    SAME(integers, int, 2, 0, 3, 7, -1);

    other = type;
    MPI_Type_create_struct_c(2, (MPI_Count[]){1, 2}, (MPI_Count[]){8, 64}, (MPI_Datatype[]){other, MPI_CHAR}, &type);
    MPI_Type_free(&other);
    decode(MPI_COMBINER_STRUCT, 0, 0, 5, 2);
    SAME(counts, MPI_Count, 2, 1, 2, 8, 64);
    check_shape(inputs[0], 12, -4, 12);
    CHECK(!MPI_Type_free(&inputs[0]));
    CHECK_FAILS(MPI_Type_get_envelope(type, integers, integers, integers, integers), MPI_ERR_TYPE);
    CHECK_FAILS(MPI_Type_get_contents(type, 16, 4, 2, integers, addresses, inputs), MPI_ERR_TYPE);
    CHECK_FAILS(MPI_Type_get_contents_c(type, 0, 0, 4, 2, NULL, NULL, counts, inputs), MPI_ERR_ARG);

    MPI_Type_create_subarray_c(2, (MPI_Count[]){5, 6}, (MPI_Count[]){3, 4}, (MPI_Count[]){1, 2}, MPI_ORDER_C,
                               MPI_INT, &type);
    decode(MPI_COMBINER_SUBARRAY, 2, 0, 6, 1);
    SAME(integers, int, 2, MPI_ORDER_C);
    SAME(counts, MPI_Count, 5, 6, 3, 4, 1, 2);

    int how[] = {MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}, dargs[] = {MPI_DISTRIBUTE_DFLT_DARG, 2};
    MPI_Type_create_darray(6, 4, 2, (int[]){8, 9}, how, dargs, (int[]){2, 3}, MPI_ORDER_FORTRAN, MPI_INT, &type);
    decode(MPI_COMBINER_DARRAY, 12, 0, 0, 1);
    SAME(integers, int, 6, 4, 2, 8, 9, how[0], how[1], dargs[0], 2, 2, 3, MPI_ORDER_FORTRAN);

    MPI_Type_create_f90_complex(MPI_UNDEFINED, 30, &type);
    decode(MPI_COMBINER_F90_COMPLEX, 2, 0, 0, 0);
    SAME(integers, int, MPI_UNDEFINED, 30);
}

static void large(void) {
    MPI_Count huge = 1LL << 40, count;
    int small;
    MPI_Status status;
    MPI_Type_vector_c(huge, 1, 2, MPI_SHORT_INT, &type);
    check_shape(type, 6 * huge, 0, 16 * huge - 8);
    CHECK(!MPI_Type_size(type, &small) && small == MPI_UNDEFINED);
    CHECK(!MPI_Pack_size(1, type, WORLD, &small) && small == MPI_UNDEFINED);
    MPI_Status_set_elements_c(&status, type, 4 * huge + 1);
    CHECK(!MPI_Get_count_c(&status, MPI_BYTE, &count) && count == 12 * huge + 2);
    CHECK(!MPI_Get_count_c(&status, type, &count) && count == MPI_UNDEFINED);
    CHECK(!MPI_Get_elements_c(&status, type, &count) && count == 4 * huge + 1);
    CHECK(!MPI_Get_elements(&status, type, &small) && small == MPI_UNDEFINED);
}

static void bottom(void) {
    static short fixed = 5;
    double on_stack = 2.5, *on_heap = malloc(sizeof *on_heap);
    MPI_Aint at[3];
    char packed[18];
    int position = 0;
    *on_heap = -1;
    MPI_Get_address(&on_stack, &at[0]);
    MPI_Get_address(&fixed, &at[1]);
    MPI_Get_address(on_heap, &at[2]);
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, at, (MPI_Datatype[]){MPI_DOUBLE, MPI_SHORT, MPI_DOUBLE}, &type);
    MPI_Type_commit(&type);
    CHECK(!MPI_Pack(MPI_BOTTOM, 1, type, packed, sizeof packed, &position, WORLD) && position == 18);
    on_stack = *on_heap = fixed = position = 0;
    MPI_Unpack(packed, sizeof packed, &position, MPI_BOTTOM, 1, type, WORLD);
    CHECK(on_stack == 2.5 && fixed == 5 && *on_heap == -1);
}

static void external32_limits(void) {
    const struct {
        long value;
        MPI_Datatype type;
        int error;
    } cases[] = {{-(1L << 31), MPI_LONG, MPI_SUCCESS},          {1L << 31, MPI_LONG, MPI_ERR_CONVERSION},
                 {1L << 31, MPI_UNSIGNED_LONG, MPI_SUCCESS},    {1L << 32, MPI_UNSIGNED_LONG, MPI_ERR_CONVERSION},
                 {0xffff, MPI_WCHAR, MPI_SUCCESS},              {0x1f600, MPI_WCHAR, MPI_ERR_CONVERSION},
                 {1L << 40, MPI_INT64_T, MPI_SUCCESS}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char packed[8];
        MPI_Aint position = 0;
        CHECK_FAILS(MPI_Pack_external("external32", &cases[i].value, 1, cases[i].type, packed, 8, &position), cases[i].error);
    }
}

static void external32(void) {
    external32_limits();
    struct Record { long a; wchar_t b; long double c; float d[2]; } from = {-2, 0x20ac, -1.5L, {1, -2}}, to;
    MPI_Aint at[] = {0, offsetof(struct Record, b), offsetof(struct Record, c), offsetof(struct Record, d)};
    MPI_Datatype fields[] = {MPI_LONG, MPI_WCHAR, MPI_LONG_DOUBLE, MPI_C_FLOAT_COMPLEX};
    MPI_Type_create_struct(4, (int[]){1, 1, 1, 1}, at, fields, &type);
    MPI_Type_commit(&type);
    unsigned char packed[30];
    MPI_Aint size, position = 0;
    CHECK(!MPI_Pack_external_size("external32", 1, type, &size) && size == 30);
    CHECK(!MPI_Pack_external("external32", &from, 1, type, packed, size, &position) && position == 30);
    SAME(packed, unsigned char, 255, 255, 255, 254, 0x20, 0xac, 0xbf, 0xff, 0x80, [22] = 0x3f, 0x80, 0, 0, 0xc0, 0, 0, 0);
    position = 0;
    CHECK_FAILS(MPI_Unpack_external("external32", packed, 29, &position, &to, 1, type), MPI_ERR_TRUNCATE);
    CHECK_FAILS(MPI_Unpack_external("native", packed, 30, &position, &to, 1, type), MPI_ERR_ARG);
    MPI_Unpack_external("external32", packed, size, &position, &to, 1, type);
    CHECK(to.a == -2 && to.b == 0x20ac && to.c == -1.5L && to.d[0] == 1 && to.d[1] == -2);
}

/* The sender's rows arrive as the receiver's columns, in fragments that end inside the pairs. */
static void transpose(void) {
    enum { N = 300 };
    static struct { double value; int index; } matrix[N][N];
    int rank, count;
    MPI_Request request;
    MPI_Status status;
    MPI_Comm_rank(WORLD, &rank);
    if (rank == 0) {
        for (int i = 0; i < N * N; i++) matrix[i / N][i % N].value = matrix[i / N][i % N].index = i;
        MPI_Barrier(WORLD);
        MPI_Send(matrix, N * N, MPI_DOUBLE_INT, 1, 0, WORLD);
        return;
    }
    MPI_Type_vector(N, 1, N, MPI_DOUBLE_INT, &other);
    MPI_Type_create_resized(other, 0, sizeof matrix[0][0], &type);
    MPI_Type_free(&other);
    MPI_Type_commit(&type);
    MPI_Irecv(matrix, N, type, 0, 0, WORLD, &request);
    MPI_Type_free(&type);
    MPI_Barrier(WORLD);
    MPI_Wait(&request, &status);
    CHECK(!MPI_Get_elements(&status, MPI_DOUBLE_INT, &count) && count == 2 * N * N);
    for (int i = 0; i < N * N; i++) CHECK(matrix[i % N][i / N].value == i && matrix[i % N][i / N].index == i);
}

static void bad_input(void) {
    int data[4] = {1, 2, 3, 4}, packed[4], position = 0, size, one[] = {1}, two[] = {2};
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    CHECK_FAILS(MPI_Pack(data, 1, type, packed, 16, &position, WORLD), MPI_ERR_TYPE);
    MPI_Type_commit(&type);
    CHECK_FAILS(MPI_Pack(NULL, 1, type, packed, 16, &position, WORLD), MPI_ERR_BUFFER);
    CHECK_FAILS(MPI_Pack(NULL, 1, MPI_INT, packed, 16, &position, WORLD), MPI_ERR_BUFFER);
    CHECK_FAILS(MPI_Pack(MPI_IN_PLACE, 1, MPI_INT, packed, 16, &position, WORLD), MPI_ERR_BUFFER);
    CHECK_FAILS(MPI_Pack(data, 1, type, NULL, 16, &position, WORLD), MPI_ERR_BUFFER);
    CHECK_FAILS(MPI_Pack(data, 1, type, packed, 7, &position, WORLD), MPI_ERR_TRUNCATE);
    CHECK_FAILS(MPI_Pack(data, 1, type, packed, 16, (int[]){-1}, WORLD), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Pack(data, 1, type, packed, 16, (int[]){17}, WORLD), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Pack(data, -1, type, packed, 16, &position, WORLD), MPI_ERR_COUNT);
    CHECK_FAILS(MPI_Pack_c(data, INT64_MAX, MPI_INT, packed, 16, (MPI_Count[]){0}, WORLD), MPI_ERR_COUNT);

    MPI_Type_dup(type, &other);
    MPI_Datatype stale = other, predefined = MPI_INT;
    CHECK(!MPI_Type_free(&other) && other == MPI_DATATYPE_NULL);
    MPI_Type_dup(type, &other);
    CHECK_FAILS(MPI_Type_size(stale, &size), MPI_ERR_TYPE);
    CHECK_FAILS(MPI_Type_free(&stale), MPI_ERR_TYPE);
    CHECK_FAILS(MPI_Type_free(&predefined), MPI_ERR_TYPE);
    CHECK_FAILS(MPI_Type_size(MPI_DATATYPE_NULL, &size), MPI_ERR_TYPE);
    CHECK_FAILS(MPI_Type_size((MPI_Datatype)WORLD, &size), MPI_ERR_TYPE);
    CHECK_FAILS(MPI_Type_size(type, NULL), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Type_get_contents(MPI_INT, 0, 0, 0, NULL, NULL, NULL), MPI_ERR_TYPE);

    CHECK_FAILS(MPI_Type_contiguous(-1, MPI_INT, &other), MPI_ERR_COUNT);
    CHECK_FAILS(MPI_Type_contiguous_c(INT64_MAX / 2, MPI_INT, &other), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Type_create_hvector(3, 1, INT64_MAX / 2, MPI_INT, &other), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Type_indexed(1, (int[]){-1}, one, MPI_INT, &other), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Type_indexed(1, one, NULL, MPI_INT, &other), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Type_create_struct(1, one, (MPI_Aint[]){0}, &stale, &other), MPI_ERR_TYPE);
    CHECK_FAILS(MPI_Type_create_subarray(1, two, two, one, MPI_ORDER_C, MPI_INT, &other), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Type_create_subarray(1, two, one, one, 0, MPI_INT, &other), MPI_ERR_ARG);
    int block[] = {MPI_DISTRIBUTE_BLOCK};
    CHECK_FAILS(MPI_Type_create_darray(3, 0, 1, two, block, one, two, MPI_ORDER_C, MPI_INT, &other), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Type_create_darray(1, 0, 1, two, block, one, one, MPI_ORDER_C, MPI_INT, &other), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Type_create_darray(2, 2, 1, two, block, one, two, MPI_ORDER_C, MPI_INT, &other), MPI_ERR_RANK);

    CHECK(!MPI_Pack(data, 1, other, packed, 16, &position, WORLD) && position == 8);
    SAME(packed, int, 1, 3);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
#define CASE(name) if (!strcmp(argv[1], #name)) name(), puts("ok")
    CASE(named);
    CASE(unnamed);
    CASE(contents);
    CASE(large);
    CASE(bottom);
    CASE(external32);
    CASE(transpose);
    CASE(bad_input);
    return MPI_Finalize();
}
