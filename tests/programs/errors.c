/* Error handlers, classes, codes and strings. */
#include "check.h"

static int calls, last_object, last_class;

static void note(int *object, int *code, ...) {
    calls++;
    last_object = *object;
    last_class = class_of(*code);
}

static void note_file(MPI_File *file, int *code, ...) {
    CHECK(*file == MPI_FILE_NULL);
    calls++;
    last_class = class_of(*code);
}

static void check_noted(int object, int error_class) {
    CHECK_EQ(calls, 1);
    CHECK_EQ(last_object, object);
    CHECK_EQ(last_class, error_class);
    calls = 0;
}

static const char *string_of(int code) {
    static char string[MPI_MAX_ERROR_STRING];
    int length = -1;
    CHECK_EQ(MPI_Error_string(code, string, &length), MPI_SUCCESS);
    CHECK_EQ(length, strlen(string));
    return string;
}

static void errors_reach_the_handler_of_their_object(void) {
    MPI_Errhandler handler, found;
    MPI_Comm copy, stale;
    int number;
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &found);
    CHECK_EQ(found, handler);
    MPI_Errhandler_free(&found);
    CHECK_EQ(found, MPI_ERRHANDLER_NULL);

    /* The world's handler stands in until MPI_COMM_SELF has one. */
    CHECK_FAILS(MPI_Comm_rank(MPI_COMM_NULL, &number), MPI_ERR_COMM);
    check_noted(MPI_COMM_WORLD, MPI_ERR_COMM);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    CHECK_FAILS(MPI_Info_create(NULL), MPI_ERR_ARG);
    check_noted(MPI_COMM_SELF, MPI_ERR_ARG);

    /* A handler outlives its handle, and is inherited. */
    found = handler;
    MPI_Errhandler_free(&handler);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    CHECK_FAILS(MPI_Comm_rank(copy, NULL), MPI_ERR_ARG);
    check_noted(copy, MPI_ERR_ARG);
    CHECK_FAILS(MPI_Comm_set_errhandler(copy, found), MPI_ERR_ERRHANDLER);
    check_noted(copy, MPI_ERR_ERRHANDLER);
    CHECK_EQ(MPI_Comm_call_errhandler(copy, MPI_ERR_IO), MPI_SUCCESS);
    check_noted(copy, MPI_ERR_IO);
    MPI_Comm_get_errhandler(copy, &found);
    CHECK_EQ(MPI_Comm_set_errhandler(MPI_COMM_WORLD, found), MPI_SUCCESS);
    MPI_Errhandler_free(&found);

    stale = copy;
    MPI_Comm_free(&copy);
    CHECK_FAILS(MPI_Comm_size(stale, &number), MPI_ERR_COMM);
    check_noted(MPI_COMM_SELF, MPI_ERR_COMM);
}

static void handlers_suit_one_kind_of_object(void) {
    MPI_Errhandler handler;
    MPI_Win_create_errhandler(note, &handler);
    CHECK_FAILS(MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler), MPI_ERR_ERRHANDLER);
    MPI_Errhandler_free(&handler);

    MPI_File_get_errhandler(MPI_FILE_NULL, &handler);
    CHECK_EQ(handler, MPI_ERRORS_RETURN);
    MPI_File_create_errhandler(note_file, &handler);
    MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    MPI_Errhandler_free(&handler);
    MPI_File_call_errhandler(MPI_FILE_NULL, MPI_ERR_QUOTA);
    CHECK_EQ(calls, 1);
    CHECK_EQ(last_class, MPI_ERR_QUOTA);
}

static void strings_say_what_was_wrong(void) {
    int number = 0, code, first = MPI_Send(&number, -3, MPI_INT, 0, 0, MPI_COMM_WORLD);
    CHECK(!strcmp(string_of(first), "MPI_Send: invalid count: count is -3, but must not be negative"));
    code = MPI_Send_c(&number, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
    CHECK(strstr(string_of(code), "MPI_Send_c: invalid rank: dest is 99"));
    CHECK(strstr(string_of(MPI_Comm_rank(MPI_COMM_NULL, &number)), "comm is MPI_COMM_NULL"));
    code = MPIX_Waitall_enqueue(0, NULL, MPI_STATUSES_IGNORE);
    CHECK_EQ(class_of(code), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK(strstr(string_of(code), "MPIX_Waitall_enqueue"));

    /* An old code loses its details, and never gets those of another error. */
    for (int i = 0; i < 5000; i++) MPI_Comm_rank(MPI_COMM_NULL, &number);
    CHECK(!strcmp(string_of(first), "invalid count"));
    for (code = MPI_SUCCESS; code <= MPI_ERR_ABI; code++) {
        CHECK_EQ(class_of(code), code);
        CHECK(*string_of(code));
    }
    CHECK_FAILS(MPI_Error_class(-5, &number), MPI_ERR_ARG);
#ifdef MPIX_ERR_REVOKED
    CHECK(MPI_Error_class(MPIX_ERR_REVOKED, &number) == MPI_SUCCESS && number == MPIX_ERR_REVOKED);
#endif
}

static int last_used_code(void) {
    int *value, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, &value, &found);
    CHECK(found);
    return *value;
}

static void programs_add_and_remove_their_own_codes(void) {
    int own_class, code, other;
    MPI_Add_error_class(&own_class);
    CHECK(own_class > MPI_ERR_LASTCODE);
    CHECK_EQ(last_used_code(), own_class);
    MPI_Add_error_code(own_class, &code);
    CHECK_EQ(class_of(code), own_class);
    CHECK(!*string_of(code));
    MPI_Add_error_string(code, "the mesh is inside out");
    CHECK(!strcmp(string_of(code), "the mesh is inside out"));

    CHECK_FAILS(MPI_Add_error_code(code, &other), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Add_error_string(MPI_ERR_TAG, "mine now"), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Remove_error_class(own_class), MPI_ERR_ARG);
    CHECK_FAILS(MPI_Remove_error_code(code), MPI_ERR_ARG);
    CHECK_EQ(MPI_Remove_error_string(code), MPI_SUCCESS);
    CHECK_EQ(MPI_Remove_error_code(code), MPI_SUCCESS);
    CHECK_EQ(MPI_Remove_error_class(own_class), MPI_SUCCESS);
    CHECK_FAILS(MPI_Error_class(code, &other), MPI_ERR_ARG);
    CHECK_EQ(last_used_code(), MPI_ERR_LASTCODE);
}

int main(void) {
    MPI_Init(NULL, NULL);
    errors_reach_the_handler_of_their_object();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    handlers_suit_one_kind_of_object();
    strings_say_what_was_wrong();
    programs_add_and_remove_their_own_codes();
    CHECK_EQ(MPI_Barrier(MPI_COMM_WORLD), MPI_SUCCESS);
    return MPI_Finalize();
}
