/* A rank under another launcher. It prints its place, and then does what its argument names. */
#include "check.h"

#include <sys/wait.h>
#include <unistd.h>

static int sum_of_ranks(MPI_Comm comm) {
    int rank, sum;
    MPI_Comm_rank(comm, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static int attribute(int key) {
    int *value, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    return found ? *value : -1;
}

static int in_a_session(const char *set) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, "guest", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    int sum = sum_of_ranks(comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
    return sum;
}

static void ask_for_the_launcher(void) {
    MPI_Comm other;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_FAILS(MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE),
                MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_FAILS(MPI_Publish_name("guest", MPI_INFO_NULL, "port"), MPI_ERR_UNSUPPORTED_OPERATION);
}

int main(int argc, char **argv) {
    const char *task = argc > 1 ? argv[1] : "";
    int rank, size, first, word = 0;
    MPI_Comm node;
    if (strcmp(task, "sessions") == 0) {
        for (int turn = 0, sum = in_a_session("mpi://WORLD"); turn < 3; turn++) CHECK_EQ(in_a_session("mpi://WORLD"), sum);
        return 0;
    }
    MPI_Init(&argc, &argv);
    CHECK_EQ(waitpid(-1, NULL, WNOHANG), -1);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK_EQ(sum_of_ranks(MPI_COMM_WORLD), size * (size - 1) / 2);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Allreduce(&rank, &first, 1, MPI_INT, MPI_MIN, node);
    MPI_Comm_free(&node);
    printf("%d of %d beside %d, program %d in %d\n", rank, size, first, attribute(MPI_APPNUM), attribute(MPI_UNIVERSE_SIZE));

    if (strcmp(task, "launcher") == 0) ask_for_the_launcher();
    if (strcmp(task, "slow") == 0 && rank == 0) MPI_Send(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    if (strcmp(task, "slow") == 0 && rank == 1) {
        usleep(1500000);
        MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();

    if (strcmp(task, "again") == 0) {
        CHECK_EQ(in_a_session("mpi://WORLD"), size * (size - 1) / 2);
        /* One rank of each node goes on, and the others end without exit handlers. */
        if (rank != first) _exit(0);
        CHECK_EQ(in_a_session("mpi://SELF"), 0);
    }
    return 0;
}
