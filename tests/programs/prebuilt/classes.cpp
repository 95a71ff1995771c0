// The classes `MPI::`, as MPICH and Open MPI 4.1 have them. It is built against each, and runs on two ranks.
#include "../check.h"

static int calls;

static void add(const void *in, void *inout, int count, const MPI::Datatype &type) {
    CHECK(type == MPI::INT && type.Get_size() == sizeof(int));
    for (int i = 0; i < count; i++) static_cast<int *>(inout)[i] += static_cast<const int *>(in)[i];
}

static int copy(const MPI::Comm &comm, int, void *state, void *value, void *copied, bool &flag) {
    CHECK(comm.Get_size() == 2 && state == &calls);
    *static_cast<void **>(copied) = static_cast<char *>(value) + 1;
    flag = true;
    return MPI::SUCCESS;
}

static int forget(MPI::Comm &comm, int, void *, void *) { return calls += !comm.Is_inter(), MPI::SUCCESS; }

static void handle(MPI::Comm &comm, int *code, ...) {
    CHECK(comm.Get_size() == 2 && MPI::Get_error_class(*code) == MPI::ERR_TAG);
    calls += 10;
}

static int query(void *, MPI::Status &status) { return status.Set_tag(3), status.Set_cancelled(false), MPI::SUCCESS; }
static int release(void *state) { return *static_cast<int *>(state) += 100, MPI::SUCCESS; }
static int cancel(void *, bool) { return MPI::SUCCESS; }

int main(int argc, char **argv) {
    MPI::Init(argc, argv);
    MPI::Comm &world = MPI::COMM_WORLD;
    int sum = world.Get_rank() + 1;
    MPI::Op op;
    op.Init(add, true);
    world.Allreduce(MPI::IN_PLACE, &sum, 1, MPI::INT, op);
    op.Free();
    CHECK_EQ(sum, 3);

    MPI::Datatype pair = MPI::DOUBLE.Create_contiguous(2);
    CHECK_EQ(pair.Get_size(), 2 * sizeof(double));
    pair.Free();
    CHECK(pair == MPI::DATATYPE_NULL);

    char marks[2], *found = nullptr;
    int key = MPI::Comm::Create_keyval(copy, forget, &calls);
    world.Set_attr(key, marks);
    MPI::Intracomm duplicate = MPI::COMM_WORLD.Dup();
    CHECK(duplicate.Get_attr(key, &found) && found == marks + 1);

    MPI::Errhandler handler = MPI::Comm::Create_errhandler(handle);
    duplicate.Set_errhandler(handler);
    try {
        duplicate.Send(marks, 1, MPI::CHAR, 0, -7);
    } catch (MPI::Exception &) {
    }
    handler.Free();
    duplicate.Free();

    MPI::Status status;
    MPI::Grequest request = MPI::Grequest().Start(query, release, cancel, &calls);
    request.Complete();
    request.Wait(status);
    CHECK(status.Get_tag() == 3 && calls == 111);
    MPI::Finalize();
}
