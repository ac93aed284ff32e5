// The ways in which an MPI library moves a large message inside a node. Each class carries messages one way.
//
// The two sides are threads. The kernel pins and copies pages the same way within a process as between two; only the
// permission differs, and that is checked on a real second process.
#include "probe/crew.hpp"

#include <cerrno>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <memory>
#include <stdexcept>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace topomap::probe;

namespace {

// Written by one side and read by the other.
class alignas(kApartBytes) Counter {
public:
    size_t get() const { return value_.load(std::memory_order_acquire); }
    void add(size_t amount) { value_.store(get() + amount, std::memory_order_release); }

private:
    std::atomic<size_t> value_{0};
};

// The sender fills one shared buffer while the receiver empties the other.
class DoubleCopy {
public:
    void send(const Crew &crew, char *message, size_t bytes) {
        for (size_t done = 0; done < bytes; done += kSlotBytes) {
            const size_t turn = filled_.get();
            crew.await([&] { return turn < emptied_.get() + kSlots; });
            std::memcpy(slots_[turn % kSlots], message + done, std::min(kSlotBytes, bytes - done));
            filled_.add(1);
        }
    }

    void receive(const Crew &crew, char *message, size_t bytes) {
        for (size_t done = 0; done < bytes; done += kSlotBytes) {
            const size_t turn = emptied_.get();
            crew.await([&] { return turn < filled_.get(); });
            std::memcpy(message + done, slots_[turn % kSlots], std::min(kSlotBytes, bytes - done));
            emptied_.add(1);
        }
    }

private:
    static constexpr size_t kSlots = 2;
    static constexpr size_t kSlotBytes = size_t{64} << 10U;

    Counter filled_, emptied_;
    alignas(kApartBytes) char slots_[kSlots][kSlotBytes] = {};
};

// Returns 0 or an errno.
int read_process(pid_t process, char *from, char *to, size_t bytes) {
    const iovec local{to, bytes}, remote{from, bytes};
    const ssize_t copied = process_vm_readv(process, &local, 1, &remote, 1, 0);
    return copied < 0 ? errno : static_cast<size_t>(copied) == bytes ? 0 : EFAULT;
}

// Cross-memory attach: the sender posts an address, and the kernel copies from it for the receiver.
class SingleCopy {
public:
    void send(const Crew &crew, char *message, size_t) {
        posted_address_ = message;
        posted_.add(1);
        crew.await([&] { return fetched_.get() == posted_.get(); });
    }

    void receive(const Crew &crew, char *message, size_t bytes) {
        crew.await([&] { return fetched_.get() < posted_.get(); });
        if (const int error = read_process(process_, posted_address_, message, bytes))
            fail("process_vm_readv", error);
        fetched_.add(1);
    }

private:
    Counter posted_, fetched_;
    char *posted_address_ = nullptr;
    pid_t process_ = getpid();
};

// The sender lends its pages to a pipe, and the receiver's read copies from them.
// The counters keep each side out of the kernel until it can get on, as the two would contend for the pipe's lock.
class PipeCopy {
public:
    PipeCopy() {
        if (pipe2(ends_, O_NONBLOCK | O_CLOEXEC) != 0)
            fail("pipe", errno);
        // Where the limit for users is lower, the pipe keeps its default size, as an MPI's would.
        fcntl(ends_[1], F_SETPIPE_SZ, kPipeBytes);
    }
    ~PipeCopy() {
        close(ends_[0]);
        close(ends_[1]);
    }
    PipeCopy(const PipeCopy &) = delete;
    PipeCopy &operator=(const PipeCopy &) = delete;

    size_t lend(char *message, size_t bytes) {
        const iovec pages{message, bytes};
        const ssize_t lent = vmsplice(ends_[1], &pages, 1, SPLICE_F_NONBLOCK);
        if (lent < 0)
            fail("vmsplice", errno);
        return lent;
    }

    void send(const Crew &crew, char *message, size_t bytes) {
        for (size_t done = 0; done < bytes;) {
            const size_t lent = lend(message + done, bytes - done);
            done += lent;
            lent_.add(lent);
            crew.await([&] { return taken_.get() == lent_.get(); });
        }
    }

    void receive(const Crew &crew, char *message, size_t bytes) {
        for (size_t done = 0; done < bytes;) {
            crew.await([&] { return taken_.get() < lent_.get(); });
            const ssize_t taken = read(ends_[0], message + done, lent_.get() - taken_.get());
            if (taken < 0)
                fail("reading a pipe", errno);
            done += taken;
            taken_.add(taken);
        }
    }

private:
    static constexpr int kPipeBytes = 1024 * 1024;

    Counter lent_, taken_;
    int ends_[2] = {-1, -1};
};

// Hands out the place of each message in a buffer: always the same one if hot, and the next one if cold.
class Places {
public:
    Places(const topomap_buffer &buffer, size_t message_bytes, bool cold)
        : buffer_(buffer), bytes_(message_bytes), cold_(cold) {}

    char *next() {
        if (!cold_ || buffer_.cursor + bytes_ > buffer_.bytes)
            buffer_.cursor = 0;
        char *const place = buffer_.data + buffer_.cursor;
        buffer_.cursor += bytes_;
        return place;
    }

    size_t cursor() const { return buffer_.cursor; }

private:
    topomap_buffer buffer_;
    size_t bytes_;
    bool cold_;
};

template <class Method>
void ping_pong(int cpu, int other, topomap_buffer &mine, topomap_buffer &theirs, size_t bytes, bool cold,
               const topomap_windows &windows) {
    const auto out = std::make_unique<Method>(), back = std::make_unique<Method>();
    alignas(kApartBytes) Places near(mine, bytes, cold);
    alignas(kApartBytes) Places far(theirs, bytes, cold);
    const auto lead = [&near, &out = *out, &back = *back, bytes](const Crew &crew) {
        out.send(crew, near.next(), bytes);
        back.receive(crew, near.next(), bytes);
        return 2 * bytes;
    };
    const auto follow = [&far, &out = *out, &back = *back, bytes](const Crew &crew) {
        out.receive(crew, far.next(), bytes);
        back.send(crew, far.next(), bytes);
    };
    sample_pair(cpu, other, windows, lead, follow);
    if (cold)
        mine.cursor = theirs.cursor = near.cursor();
}

// Yama lets a parent read its child exactly when it lets ranks read each other once they have agreed to it.
void read_from_child() {
    char byte = 0;
    const pid_t child = fork();
    if (child < 0)
        fail("fork", errno);
    if (child == 0) {
        // Ends by itself if the parent is killed first.
        sleep(60);
        _exit(0);
    }
    const int error = read_process(child, &byte, &byte, 1);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    if (error)
        fail("process_vm_readv", error);
}

} // namespace

topomap_failure topomap_probe_copy(const char *name, int cpu, int other, topomap_buffer *mine, topomap_buffer *theirs,
                                   size_t message_bytes, int cold, const topomap_windows *windows) {
    return guarded([&] {
        if (message_bytes == 0 || message_bytes > std::min(mine->bytes, theirs->bytes))
            throw std::invalid_argument("the message does not fit the buffers");
        const std::string method = name;
        const auto run = method == "cma"        ? ping_pong<SingleCopy>
                         : method == "vmsplice" ? ping_pong<PipeCopy>
                                                : ping_pong<DoubleCopy>;
        run(cpu, other, *mine, *theirs, message_bytes, cold, *windows);
    });
}

topomap_failure topomap_probe_copy_permitted(const char *name) {
    return guarded([&] {
        const std::string method = name;
        char byte = 0;
        if (method == "cma")
            read_from_child();
        else if (method == "vmsplice")
            PipeCopy().lend(&byte, 1);
    });
}
