// What identity.c says about attributes and errors, through the C++ bindings of MPI 2.
#include <mpi.h>

#include <cstdio>

static int rank;

static void say(const char *text, long number) {
    static int lines;
    std::printf("%d %03d %s %ld\n", rank, lines++, text, number);
    std::fflush(stdout);
}

static bool is_world(const MPI::Comm &comm) {
    return MPI_Comm(comm) == MPI_COMM_WORLD;
}

static int on_copy(const MPI::Comm &comm, int, void *, void *value, void *copy, bool &is_copied) {
    say("copy from the world", is_world(comm));
    say("as rank", comm.Get_rank());
    *static_cast<void **>(copy) = value;
    is_copied = true;
    return MPI_SUCCESS;
}

static int on_delete(MPI::Comm &comm, int, void *value, void *) {
    say(static_cast<const char *>(value), is_world(comm));
    return MPI_SUCCESS;
}

static void on_error(MPI::Comm &comm, int *, ...) {
    say("error in the world", is_world(comm));
}

int main(int argc, char **argv) {
    MPI::Init(argc, argv);
    MPI::Intracomm &world = MPI::COMM_WORLD;
    rank = world.Get_rank();
    int key = MPI::Comm::Create_keyval(on_copy, on_delete, nullptr);
    world.Set_attr(key, "delete the first");
    world.Set_attr(key, "delete the second");
    MPI::Intracomm copy = world.Dup();
    void *value = nullptr;
    say("a copy has it", copy.Get_attr(key, &value));
    say("and the highest tag", copy.Get_attr(MPI_TAG_UB, &value));
    say("and the rank", copy.Get_rank());
    copy.Free();
    world.Delete_attr(key);

    world.Set_errhandler(MPI::Comm::Create_errhandler(on_error));
    world.Send(&rank, 1, MPI::INT, world.Get_size(), 0);
    world.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        world.Send(&rank, 1, MPI::INT, world.Get_size(), 0);
    } catch (MPI::Exception &error) {
        say("caught", error.Get_error_class());
    }
    MPI::Finalize();
    say("done", 0);
}
