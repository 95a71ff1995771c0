/* What is particular to Open MPI's binary interface. It is built against that header, and runs on two ranks. */
#include "../check.h"

#include <mpi-ext.h>

#define WORLD MPI_COMM_WORLD
#define OK(call) CHECK_EQ(call, MPI_SUCCESS)

static int rank, other;

/* A text buffer with a guard behind it. */
static char *guarded(int room) {
    static char text[4096];
    memset(text, '#', sizeof text);
    text[room] = '!';
    return text;
}

static void texts(void) {
    char name[120] = {0}, *text = guarded(MPI_MAX_OBJECT_NAME);
    int length, code, keys, flag;
    MPI_Info info;
    OK(MPI_Comm_set_name(MPI_COMM_SELF, memset(name, 'n', sizeof name - 1)));
    OK(MPI_Comm_get_name(MPI_COMM_SELF, text, &length));
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && text[MPI_MAX_OBJECT_NAME] == '!');

    char words[400] = {0};
    OK(MPI_Add_error_class(&code));
    OK(MPI_Add_error_string(code, memset(words, 'w', sizeof words - 1)));
    OK(MPI_Error_string(code, text = guarded(MPI_MAX_ERROR_STRING), &length));
    CHECK(code > MPI_ERR_LASTCODE && text[MPI_MAX_ERROR_STRING] == '!');

    OK(MPI_Comm_get_info(WORLD, &info));
    OK(MPI_Info_set(info, name, "too long to be listed"));
    OK(MPI_Info_get_nkeys(info, &keys));
    for (int n = 0; n < keys; n++) {
        OK(MPI_Info_get_nthkey(info, n, text = guarded(MPI_MAX_INFO_KEY)));
        OK(MPI_Info_get_valuelen(info, text, &length, &flag));
        CHECK(flag && text[MPI_MAX_INFO_KEY] == '!');
    }
    OK(MPI_Info_free(&info));
    OK(MPI_Get_library_version(text = guarded(MPI_MAX_LIBRARY_VERSION_STRING), &length));
    CHECK(!strncmp(text, "rmpi ", 5) && strstr(text, "Open MPI v5.0") && length < MPI_MAX_LIBRARY_VERSION_STRING);
}

static void handles(void) {
    MPI_Comm comm;
    MPI_Datatype vector, inner;
    MPI_Aint none;
    int integers[3], size;
    CHECK(MPI_Comm_c2f(WORLD) == 0 && MPI_Comm_f2c(2) == MPI_COMM_NULL && MPI_Type_f2c(7) == MPI_INTEGER);
    CHECK(MPI_Request_c2f(MPI_REQUEST_NULL) == 0 && MPI_Message_f2c(0) == MPI_MESSAGE_NULL);
    CHECK(MPI_File_f2c(0) == MPI_FILE_NULL && MPI_File_c2f(MPI_FILE_NULL) == 0);
    OK(MPI_Type_vector(2, 1, 2, MPI_DOUBLE, &vector));
    OK(MPI_Type_get_contents(MPI_Type_f2c(MPI_Type_c2f(vector)), 3, 0, 1, integers, &none, &inner));
    OK(MPI_Type_free(&vector));
    CHECK(inner == MPI_DOUBLE && vector == MPI_DATATYPE_NULL);
    for (int kind = MPI_COMM_TYPE_SHARED; kind <= OMPI_COMM_TYPE_CLUSTER; kind++) {
        OK(MPI_Comm_split_type(WORLD, kind, 0, MPI_INFO_NULL, &comm));
        if (kind == MPI_COMM_TYPE_SHARED || kind >= OMPI_COMM_TYPE_HOST) {
            OK(MPI_Comm_size(comm, &size));
            CHECK_EQ(size, 2);
        }
        if (comm != MPI_COMM_NULL) OK(MPI_Comm_free(&comm));
    }
}

static void messages(void) {
    int got[3] = {0}, count;
    MPI_Request request;
    MPI_Status status;
    MPI_Fint in_fortran[6];
    OK(MPI_Irecv(got, 3, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request));
    OK(MPI_Send((int[]){rank, 7}, 2, MPI_INT, other, 5, WORLD));
    OK(MPI_Wait(&request, &status));
    OK(MPI_Status_c2f(&status, in_fortran));
    CHECK(request == MPI_REQUEST_NULL && in_fortran[0] == other && in_fortran[1] == 5 && status._ucount == 8);
    OK(MPI_Status_f2c(in_fortran, &status));
    OK(MPI_Get_count(&status, MPI_INT, &count));
    CHECK(count == 2 && got[0] == other);
    OK(MPI_Recv(got, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status));
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
#if OMPI_MAJOR_VERSION < 5
    OK(MPIX_Allreduce_init(MPI_IN_PLACE, got, 2, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request));
#else
    OK(MPI_Allreduce_init(MPI_IN_PLACE, got, 2, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request));
#endif
    OK(MPI_Start(&request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_Request_free(&request));
    CHECK(got[0] == 1 && got[1] == 14);
}

static void note(MPI_Comm *comm, int *code, ...) { CHECK(*comm == MPI_COMM_SELF && *code == MPI_ERR_TAG); }

static void errors(void) {
    char text[MPI_MAX_ERROR_STRING];
    int length, key, flag;
    void *value;
    MPI_Comm copy;
    MPI_Errhandler handler;
    OK(MPI_Comm_create_errhandler(note, &handler));
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, handler));
    CHECK_EQ(MPI_Send(text, 1, MPI_CHAR, 0, -7, MPI_COMM_SELF), MPI_ERR_TAG);
    OK(MPI_Error_string(MPI_ERR_TAG, text, &length));
    CHECK(strstr(text, "tag is -7"));
#ifdef MPI_ERR_REVOKED
    OK(MPI_Error_string(MPI_ERR_REVOKED, text, &length));
    CHECK(strstr(text, "revoked"));
#endif
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN));
    CHECK_EQ(MPI_Barrier(NULL), MPI_ERR_COMM);
    CHECK_EQ(MPI_Send(text, 1, MPI_CHAR, MPI_ANY_SOURCE, 0, MPI_COMM_SELF), MPI_ERR_RANK);

    OK(MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL));
    OK(MPI_Comm_set_attr(WORLD, key, text));
    OK(MPI_Comm_dup(WORLD, &copy));
    OK(MPI_Comm_get_attr(copy, key, &value, &flag));
    CHECK(flag && value == text);
    OK(MPI_Comm_free(&copy));
    OK(MPI_Comm_get_attr(WORLD, MPI_HOST, &value, &flag));
    CHECK(flag && *(int *)value == MPI_PROC_NULL);
}

static void extensions(void) {
    char lists[3][OMPI_AFFINITY_STRING_MAX];
    OK(OMPI_Affinity_str(OMPI_AFFINITY_RSRC_STRING_FMT, lists[0], lists[1], lists[2]));
    CHECK(!strncmp(lists[1], "CPUs ", 5) && MPIX_Query_cuda_support() == 0);
#if OMPI_MAJOR_VERSION >= 5
    int flag = 4 | rank;
    MPI_Request request;
    OK(MPIX_Comm_iagree(WORLD, &flag, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_EQ(flag, 4);
    CHECK_EQ(MPIX_Comm_revoke(MPI_COMM_SELF), MPI_ERR_UNSUPPORTED_OPERATION);
#endif
}

/* The standard forbids all but the last of these, and Open MPI takes them. */
static void liberties(void) {
    int both[2] = {rank + 1, rank + 1}, sum = rank + 1, size;
    unsigned char byte = 100 + rank, greatest;
    MPI_Comm near;
    OK(MPI_Allgather(both + rank, 1, MPI_INT, both, 1, MPI_INT, WORLD));
    OK(MPI_Allreduce(rank ? &sum : both, &sum, 1, MPI_INT, MPI_SUM, WORLD));
    OK(MPI_Allreduce(&byte, &greatest, 1, MPI_BYTE, MPI_MAX, WORLD));
    CHECK(both[0] == 1 && both[1] == 2 && sum == 3 && greatest == 101);
    OK(MPI_Comm_split_type(WORLD, OMPI_COMM_TYPE_SOCKET, 0, MPI_INFO_NULL, &near));
    OK(MPI_Comm_size(near, &size));
    CHECK_EQ(size, 2);
}

/* It is also its own profiler. */
static int barriers;
int MPI_Barrier(MPI_Comm comm) { return barriers++, PMPI_Barrier(comm); }

int main(int argc, char **argv) {
    MPI_Comm relative;
    MPI_Init(&argc, &argv);
    OK(MPI_Comm_get_parent(&relative));
    if (relative == MPI_COMM_NULL) {
        MPI_Comm_rank(WORLD, &rank);
        other = 1 - rank;
        texts(), handles(), messages(), errors(), extensions(), liberties();
        OK(MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &relative, MPI_ERRCODES_IGNORE));
    }
    int before = barriers;
    OK(MPI_Barrier(relative));
    CHECK_EQ(barriers, before + 1);
    OK(MPI_Comm_disconnect(&relative));
    return MPI_Finalize();
}
