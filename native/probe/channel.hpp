// A way to move a buffer to and from a device or another host. probe.h has the contracts.
#pragma once

#include "probe/support.hpp"

struct topomap_channel {
    topomap_channel() = default;
    topomap_channel(const topomap_channel &) = delete;
    topomap_channel &operator=(const topomap_channel &) = delete;
    virtual ~topomap_channel() = default;

    virtual void round_trip() = 0;
    virtual void send(size_t bytes) = 0;
    virtual void receive(size_t bytes) = 0;
    virtual void serve() {}
    virtual void dismiss() {}
};

namespace topomap::probe {

// Calls `move(piece)` with sizes of at most `limit` that add up to `bytes`.
template <class Move>
void in_pieces(size_t bytes, size_t limit, Move move) {
    for (; bytes > limit; bytes -= limit)
        move(limit);
    if (bytes > 0)
        move(bytes);
}

// A channel whose far end is a program that answers requests.
class MessageChannel : public topomap_channel {
public:
    explicit MessageChannel(const topomap_buffer &buffer) : buffer_(buffer) {}

    void round_trip() override;
    void send(size_t bytes) override;
    void receive(size_t bytes) override;
    void serve() override;
    void dismiss() override;

private:
    enum class Order : uint64_t;

    virtual void put(const void *data, size_t bytes) = 0;
    virtual void get(void *data, size_t bytes) = 0;

    void request(Order order, size_t bytes);
    void put_buffer(size_t bytes);
    void get_buffer(size_t bytes);

    topomap_buffer buffer_;
};

} // namespace topomap::probe
