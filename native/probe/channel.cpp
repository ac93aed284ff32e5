#include "probe/channel.hpp"

#include <stdexcept>

namespace topomap::probe {

// A request is two 64-bit words, the order and a count of bytes. Every supported CPU is little-endian.
enum class MessageChannel::Order : uint64_t { Take = 1, Give = 2, Stop = 3 };

void MessageChannel::round_trip() {
    send(0);
}

void MessageChannel::send(size_t bytes) {
    request(Order::Take, bytes);
    put_buffer(bytes);
    char receipt = 0;
    get(&receipt, 1);
}

void MessageChannel::receive(size_t bytes) {
    request(Order::Give, bytes);
    get_buffer(bytes);
}

void MessageChannel::dismiss() {
    request(Order::Stop, 0);
}

void MessageChannel::serve() {
    const char receipt = 0;
    for (;;) {
        uint64_t words[2] = {};
        get(words, sizeof words);
        switch (static_cast<Order>(words[0])) {
        case Order::Take:
            get_buffer(words[1]);
            put(&receipt, 1);
            break;
        case Order::Give:
            put_buffer(words[1]);
            break;
        case Order::Stop:
            return;
        default:
            throw std::runtime_error("the other end is not a topomap probe");
        }
    }
}

void MessageChannel::request(Order order, size_t bytes) {
    const uint64_t words[2] = {static_cast<uint64_t>(order), bytes};
    put(words, sizeof words);
}

void MessageChannel::put_buffer(size_t bytes) {
    in_pieces(bytes, buffer_.bytes, [&](size_t piece) { put(buffer_.data, piece); });
}

void MessageChannel::get_buffer(size_t bytes) {
    in_pieces(bytes, buffer_.bytes, [&](size_t piece) { get(buffer_.data, piece); });
}

} // namespace topomap::probe

using topomap::probe::guarded;
using topomap::probe::seconds_of;

topomap_failure topomap_probe_round_trips(topomap_channel *channel, size_t count, double *seconds) {
    return guarded([&] {
        *seconds = seconds_of([&] {
            for (size_t trip = 0; trip < count; ++trip)
                channel->round_trip();
        });
    });
}

topomap_failure topomap_probe_send(topomap_channel *channel, size_t bytes, double *seconds) {
    return guarded([&] { *seconds = seconds_of([&] { channel->send(bytes); }); });
}

topomap_failure topomap_probe_receive(topomap_channel *channel, size_t bytes, double *seconds) {
    return guarded([&] { *seconds = seconds_of([&] { channel->receive(bytes); }); });
}

topomap_failure topomap_probe_serve(topomap_channel *channel) {
    return guarded([&] { channel->serve(); });
}

topomap_failure topomap_probe_dismiss(topomap_channel *channel) {
    return guarded([&] { channel->dismiss(); });
}

void topomap_probe_close(topomap_channel *channel) {
    delete channel;
}
