/* MPICH's extensions, on three ranks. */
#include "check.h"

#if !defined(MPICH) || MPICH_NUMVERSION < MPICH_CALC_VERSION(5, 0, 2, MPICH_RELEASE_TYPE_PATCH, 0)
#error "the header does not name its release of MPICH"
#endif

#define WORLD MPI_COMM_WORLD

static int rank, destroyed;

static void destroy(void *state) { destroyed += *(int *)state; }

static void add_with_bonus(void *in, void *inout, MPI_Count count, MPI_Datatype type, void *bonus) {
    CHECK(type == MPI_INT && !destroyed);
    while (count--) ((int *)inout)[count] += ((int *)in)[count] + *(int *)bonus;
}

static void note(MPI_Comm comm, int code, void *class) {
    CHECK(comm == MPI_COMM_SELF);
    *(int *)class = class_of(code);
}

static void a_state_lives_while_it_is_used(void) {
    int bonus = 100, sum = 0, class = 0;
    MPI_Op op;
    MPI_Request request;
    MPIX_Op_create_x(add_with_bonus, destroy, 1, &bonus, &op);
    MPI_Allreduce_init(&rank, &sum, 1, MPI_INT, op, WORLD, MPI_INFO_NULL, &request);
    MPI_Op_free(&op);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    CHECK(sum == 203 && destroyed == 100);

    MPI_Errhandler handler;
    MPIX_Comm_create_errhandler_x(note, destroy, &class, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
    CHECK_EQ(MPI_Send(&rank, 1, MPI_INT, 5, 0, MPI_COMM_SELF), MPI_SUCCESS);
    CHECK(class == MPI_ERR_RANK && destroyed == 100);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_EQ(destroyed, 100 + MPI_ERR_RANK);
}

typedef struct {
    MPI_Request request;
    double end;
    int code, freed;
} Timer;

static int query(void *timer, MPI_Status *status) { return (void)timer, MPI_Status_set_tag(status, 9); }
static int release(void *timer) { return ((Timer *)timer)->freed++; }
static int cancel(void *timer, int complete) { return (void)timer, (void)complete, MPI_SUCCESS; }

static int tick(void *state, MPI_Status *status) {
    Timer *timer = state;
    (void)status;
    return timer->code || MPI_Wtime() < timer->end ? timer->code : MPI_Grequest_complete(timer->request);
}

static int count_down(MPIX_Async_thing task) {
    Timer *timer = MPIX_Async_get_state(task);
    if (--timer->code) MPIX_Async_spawn(task, count_down, timer, MPIX_STREAM_NULL);
    else MPI_Grequest_complete(timer->request);
    return MPIX_ASYNC_DONE;
}

static int take_a_turn(MPIX_Async_thing task) {
    return --*(int *)MPIX_Async_get_state(task) ? MPIX_ASYNC_NOPROGRESS : MPIX_ASYNC_DONE;
}

static void waiting_drives_the_programs_own_work(void) {
    Timer timer = {.end = MPI_Wtime() + 0.05};
    MPIX_Grequest_class class;
    MPI_Status status;
    MPIX_Grequest_start(query, release, cancel, tick, NULL, &timer, &timer.request);
    MPI_Wait(&timer.request, &status);
    CHECK(timer.freed == 1 && status.MPI_TAG == 9 && MPI_Wtime() >= timer.end);

    timer = (Timer){.code = MPI_ERR_IO};
    MPIX_Grequest_class_create(query, release, cancel, tick, NULL, &class);
    MPIX_Grequest_class_allocate(class, &timer, &timer.request);
    CHECK_FAILS(MPI_Wait(&timer.request, &status), MPI_ERR_IO);

    timer = (Timer){.code = 5};
    MPI_Grequest_start(query, release, cancel, &timer, &timer.request);
    MPIX_Async_start(count_down, &timer, MPIX_STREAM_NULL);
    CHECK(timer.code == 5 && !MPIX_Request_is_complete(timer.request));
    while (!MPIX_Request_is_complete(timer.request)) MPIX_Stream_progress(MPIX_STREAM_NULL);
    MPI_Wait(&timer.request, &status);
    CHECK_EQ(timer.code, 0);
}

static void runs_of_a_datatype(void) {
    MPI_Datatype type;
    MPI_Count count, bytes;
    MPIX_Iov runs[2];
    MPI_Type_vector(4, 30000, 40000, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPIX_Type_iov_len(type, -1, &count, &bytes);
    CHECK(count == 4 && bytes == 480000);
    MPIX_Type_iov_len(type, 359999, &count, &bytes);
    CHECK(count == 2 && bytes == 240000);
    MPIX_Type_iov(type, 1, runs, 2, &count);
    CHECK(count == 2 && (MPI_Aint)runs[1].iov_base == 320000 && runs[1].iov_len == 120000);
    MPIX_Type_iov(type, 3, runs, 2, &count);
    CHECK(count == 1 && (MPI_Aint)runs[0].iov_base == 480000);
    MPI_Type_free(&type);
}

static void no_failures_streams_or_gpus(void) {
    MPI_Comm comm;
    MPI_Group group;
    MPI_Info info;
    MPIX_Stream stream;
    char text[8];
    int flag = 15 - (1 << rank), length = sizeof text;
    MPIX_Comm_agree(WORLD, &flag);
    CHECK_EQ(flag, 8);
    MPIX_Comm_get_failed(WORLD, &group);
    CHECK(group == MPI_GROUP_EMPTY);
    MPIX_Comm_shrink(WORLD, &comm);
    MPI_Comm_compare(WORLD, comm, &flag);
    CHECK_EQ(flag, MPI_CONGRUENT);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK_FAILS(MPIX_Comm_revoke(comm), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_FAILS(MPIX_Stream_create(MPI_INFO_NULL, &stream), MPI_ERR_UNSUPPORTED_OPERATION);
    MPIX_GPU_query_support(MPIX_GPU_SUPPORT_HIP, &flag);
    CHECK(!flag && !MPIX_Query_cuda_support());
    MPI_Info_create(&info);
    MPIX_Info_set_hex(info, "key", "\x01\xfe", 2);
    MPI_Info_get_string(info, "key", &length, text, &flag);
    CHECK(!strcmp(text, "01FE"));
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    a_state_lives_while_it_is_used();
    waiting_drives_the_programs_own_work();
    runs_of_a_datatype();
    no_failures_streams_or_gpus();
    int turns = 100000;
    MPIX_Async_start(take_a_turn, &turns, MPIX_STREAM_NULL);
    MPI_Finalize();
    CHECK_EQ(turns, 0);
    return 0;
}
