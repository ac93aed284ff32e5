#include "probe/channel.hpp"

#include <cerrno>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/time.h>

using namespace topomap::probe;

namespace {

// The socket's buffer sizes are left alone, since setting them turns off the kernel's own tuning.
class TcpChannel : public MessageChannel {
public:
    TcpChannel(int socket, int timeout_s, const topomap_buffer &buffer) : MessageChannel(buffer), socket_(socket) {
        const int on = 1;
        const timeval timeout{timeout_s, 0};
        if (fcntl(socket, F_SETFL, fcntl(socket, F_GETFL) & ~O_NONBLOCK) != 0 ||
            setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
            setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) != 0 ||
            setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) != 0)
            fail("setting up the socket", errno);
    }

private:
    void put(const void *data, size_t bytes) override {
        for (size_t done = 0; done < bytes;)
            done += moved(::send(socket_, static_cast<const char *>(data) + done, bytes - done, MSG_NOSIGNAL));
    }

    void get(void *data, size_t bytes) override {
        for (size_t done = 0; done < bytes;)
            done += moved(recv(socket_, static_cast<char *>(data) + done, bytes - done, 0));
    }

    static size_t moved(ssize_t result) {
        if (result > 0)
            return result;
        const int error = result == 0 ? ECONNRESET : errno == EAGAIN ? ETIMEDOUT : errno;
        if (error != EINTR)
            fail("TCP", error);
        return 0;
    }

    int socket_;
};

} // namespace

topomap_failure topomap_probe_open_tcp(int socket, int timeout_s, topomap_buffer *buffer, topomap_channel **channel) {
    return guarded([&] { *channel = new TcpChannel(socket, timeout_s, *buffer); });
}
