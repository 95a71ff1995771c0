/* Sessions before, beside and after the world model, on three ranks. */
#include "check.h"
#include <unistd.h>

static int noted_session, noted_class, late;

static void note(MPI_Session *session, int *code, ...) {
    noted_session = *session;
    noted_class = class_of(*code);
}

static int count_members(MPI_Session session, const char *set) {
    MPI_Group group;
    MPI_Comm comm;
    int one = 1, sum = 0;
    CHECK_EQ(MPI_Group_from_session_pset(session, set, &group), MPI_SUCCESS);
    for (; late > 0; late--) sleep(1);
    MPI_Comm_create_from_group(group, "count", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    return sum;
}

static void use_a_session(void) {
    MPI_Errhandler handler;
    MPI_Session session;
    MPI_Group group;
    MPI_Info info;
    char text[32];
    int number, found;
    MPI_Session_create_errhandler(note, &handler);
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "some");
    CHECK_FAILS(MPI_Session_init(info, handler, &session), MPI_ERR_INFO_VALUE);
    CHECK(noted_session == MPI_SESSION_NULL && noted_class == MPI_ERR_INFO_VALUE);
    MPI_Info_set(info, "thread_level", "MPI_THREAD_FUNNELED");
    CHECK_EQ(MPI_Session_init(info, handler, &session), MPI_SUCCESS);
    MPI_Errhandler_free(&handler);
    MPI_Info_free(&info);

    MPI_Session_get_info(session, &info);
    MPI_Info_get(info, "thread_level", sizeof text - 1, text, &found);
    CHECK(found && !strcmp(text, "MPI_THREAD_FUNNELED"));
    MPI_Info_free(&info);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &number);
    CHECK_EQ(number, 2);
    number = sizeof text;
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &number, text);
    CHECK(number == sizeof "mpi://WORLD" && !strcmp(text, "mpi://WORLD"));
    MPI_Session_get_pset_info(session, "mpi://WORLD", &info);
    MPI_Info_get(info, "mpi_size", sizeof text - 1, text, &found);
    CHECK(found && !strcmp(text, "3"));
    MPI_Info_free(&info);

    CHECK_EQ(count_members(session, "mpi://WORLD"), 3);
    CHECK_EQ(count_members(session, "mpi://SELF"), 1);
    CHECK_FAILS(MPI_Group_from_session_pset(session, "mpi://MOON", &group), MPI_ERR_ARG);
    CHECK(noted_session == session && noted_class == MPI_ERR_ARG);
    MPI_Session_finalize(&session);
    CHECK_EQ(session, MPI_SESSION_NULL);
}

int main(void) {
    MPI_Session outer;
    int flag;
    /* The others are asked what they wait for before they have any communicator. */
    if (getenv("RMPI_RANK") && !strcmp(getenv("RMPI_RANK"), "0")) late = 2;
    use_a_session();
    use_a_session();
    MPI_Initialized(&flag);
    CHECK(!flag);

    MPI_Init(NULL, NULL);
    use_a_session();
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &outer);
    MPI_Finalize();
    CHECK_EQ(count_members(outer, "mpi://WORLD"), 3);
    MPI_Session_finalize(&outer);
    use_a_session();
    return 0;
}
