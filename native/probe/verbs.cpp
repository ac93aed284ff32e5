// One-sided RDMA over a reliable connection. To send is to write the far buffer, and to receive is to read it.
#include "probe/channel.hpp"
#include "probe/verbs_abi.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>

using namespace topomap::probe;
using namespace topomap::probe::verbs;

namespace {

// Enough in flight to fill a link of 800 Gbit/s with a round trip of 80 microseconds.
constexpr size_t kMessageBytes = size_t{256} << 10U;
constexpr int kQueueDepth = 32;
// What ConnectX cards allow. A card that allows fewer refuses, and is asked again for half.
constexpr uint8_t kMostReadsInFlight = 16;
// The card retries a lost packet after 4.096 us x 2^kTimeoutExponent, and then fails the request by itself.
constexpr uint8_t kTimeoutExponent = 18, kRetries = 7;
constexpr uint8_t kHopLimit = 64;
constexpr double kSilenceLimitSeconds = 30;
constexpr unsigned kAccess = kLocalWrite | kRemoteWrite | kRemoteRead;

template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object *)>;

class VerbsChannel : public topomap_channel {
public:
    VerbsChannel(const std::string &device, int port, int gid_index, const topomap_buffer &buffer)
        : buffer_(buffer), port_(port), gid_index_(gid_index), context_(open_device(device)),
          domain_(create<ProtectionDomain>("ibv_alloc_pd", "ibv_dealloc_pd", context_.get())),
          region_(
              create<MemoryRegion>("ibv_reg_mr", "ibv_dereg_mr", domain_.get(), buffer.data, buffer.bytes, kAccess)),
          completions_(create<CompletionQueue>("ibv_create_cq", "ibv_destroy_cq", context_.get(), kQueueDepth, nullptr,
                                               nullptr, 0)),
          queue_pair_(create_queue_pair()), near_(find_address()) {}

    const topomap_verbs_address &address() const { return near_; }

    void connect(const topomap_verbs_address &far) {
        far_ = far;
        QueuePairAttributes attributes{};
        attributes.port_num = port_;
        attributes.qp_access_flags = kAccess;
        attributes.path_mtu = static_cast<int>(std::min(near_.mtu, far.mtu));
        attributes.dest_qp_num = far.queue_pair;
        attributes.ah_attr = path_to(far);
        attributes.timeout = kTimeoutExponent;
        attributes.retry_cnt = kRetries;
        attributes.max_rd_atomic = attributes.max_dest_rd_atomic = kMostReadsInFlight;
        enter(kStateInit, attributes, kSetPkeyIndex | kSetPort | kSetAccess);
        enter(kStateReadyToReceive, attributes,
              kSetPath | kSetMtu | kSetFarQueuePair | kSetReceiveSequence | kSetReadsIn | kSetRnrTimer);
        enter(kStateReadyToSend, attributes,
              kSetTimeout | kSetRetries | kSetRnrRetries | kSetSendSequence | kSetReadsOut);
    }

    // A write completes when the far card has acknowledged it.
    void round_trip() override { transfer(kRdmaWrite, sizeof(uint64_t)); }
    void send(size_t bytes) override { transfer(kRdmaWrite, bytes); }
    void receive(size_t bytes) override { transfer(kRdmaRead, bytes); }

private:
    template <class Object, class... Arguments>
    Owned<Object> create(const char *maker, const char *destroyer, Arguments... arguments) const {
        const auto destroy = library_.function<int(Object *)>(destroyer);
        Object *object = library_.function<Object *(Arguments...)>(maker)(arguments...);
        if (!object)
            fail(maker, errno);
        return {object, destroy};
    }

    Owned<Context> open_device(const std::string &name) const {
        const std::unique_ptr<Device *, void (*)(Device **)> list(
            library_.function<Device **(int *)>("ibv_get_device_list")(nullptr),
            library_.function<void(Device **)>("ibv_free_device_list"));
        const auto name_of = library_.function<const char *(Device *)>("ibv_get_device_name");
        for (Device **device = list.get(); device && *device; ++device)
            if (name == name_of(*device))
                return create<Context>("ibv_open_device", "ibv_close_device", *device);
        throw std::runtime_error("libibverbs does not list " + name);
    }

    Owned<QueuePair> create_queue_pair() const {
        QueuePairRequest request{};
        request.send_cq = request.recv_cq = completions_.get();
        request.cap = {kQueueDepth, 1, 1, 1, 0};
        request.qp_type = kReliableConnection;
        request.sq_sig_all = 1;
        return create<QueuePair>("ibv_create_qp", "ibv_destroy_qp", domain_.get(), &request);
    }

    topomap_verbs_address find_address() const {
        topomap_verbs_address address{};
        PortAttributes port{};
        const auto query_port = library_.function<int(Context *, uint8_t, PortAttributes *)>("ibv_query_port");
        const auto query_gid = library_.function<int(Context *, uint8_t, int, void *)>("ibv_query_gid");
        if (query_port(context_.get(), port_, &port) != 0 || port.state != kPortActive ||
            query_gid(context_.get(), port_, gid_index_, address.gid) != 0)
            throw std::runtime_error("port " + std::to_string(port_) + " is not active");
        address.buffer = reinterpret_cast<uintptr_t>(buffer_.data);
        address.buffer_bytes = buffer_.bytes;
        address.key = region_->rkey;
        address.queue_pair = queue_pair_->qp_num;
        address.lid = port.lid;
        address.mtu = port.active_mtu;
        return address;
    }

    // InfiniBand routes by LID; RoCE has none, and routes by GID.
    Path path_to(const topomap_verbs_address &far) const {
        Path path{};
        path.dlid = far.lid;
        path.port_num = port_;
        path.is_global = far.lid == 0;
        std::memcpy(path.grh.dgid, far.gid, sizeof far.gid);
        path.grh.sgid_index = gid_index_;
        path.grh.hop_limit = kHopLimit;
        return path;
    }

    void enter(int state, QueuePairAttributes &attributes, unsigned fields) const {
        const auto modify = library_.function<int(QueuePair *, QueuePairAttributes *, unsigned)>("ibv_modify_qp");
        attributes.qp_state = state;
        while (const int error = modify(queue_pair_.get(), &attributes, fields | kSetState)) {
            if (error != EINVAL || attributes.max_rd_atomic == 1)
                fail("ibv_modify_qp", error);
            attributes.max_dest_rd_atomic = attributes.max_rd_atomic /= 2;
        }
    }

    void transfer(int opcode, size_t bytes) {
        const size_t span = std::min<size_t>(buffer_.bytes, far_.buffer_bytes);
        int in_flight = 0;
        in_pieces(bytes, std::min(kMessageBytes, span), [&](size_t piece) {
            if (in_flight == kQueueDepth)
                in_flight -= await_completions();
            if (buffer_.cursor + piece > span)
                buffer_.cursor = 0;
            post(opcode, buffer_.cursor, piece);
            ++in_flight;
            buffer_.cursor += piece == kMessageBytes ? piece : 0;
        });
        while (in_flight > 0)
            in_flight -= await_completions();
    }

    void post(int opcode, size_t offset, size_t bytes) {
        Segment segment{near_.buffer + offset, static_cast<uint32_t>(bytes), region_->lkey};
        WorkRequest request{}, *refused = nullptr;
        request.sg_list = &segment;
        request.num_sge = 1;
        request.opcode = opcode;
        request.remote_addr = far_.buffer + offset;
        request.rkey = far_.key;
        if (const int error = context_->post_send(queue_pair_.get(), &request, &refused))
            fail("ibv_post_send", error);
    }

    int await_completions() {
        Completion done[kQueueDepth];
        int count = 0;
        for (const double deadline = now_s() + kSilenceLimitSeconds; count == 0;) {
            count = context_->poll_cq(completions_.get(), kQueueDepth, done);
            if (count < 0 || (count == 0 && now_s() > deadline))
                fail("ibv_poll_cq", count < 0 ? EIO : ETIMEDOUT);
        }
        for (int i = 0; i < count; ++i)
            if (done[i].status != 0)
                throw std::runtime_error(std::string("RDMA: ") +
                                         library_.function<const char *(int)>("ibv_wc_status_str")(done[i].status));
        return count;
    }

    const SharedLibrary library_{"libibverbs.so.1"};
    topomap_buffer buffer_;
    uint8_t port_;
    uint8_t gid_index_;
    Owned<Context> context_;
    Owned<ProtectionDomain> domain_;
    Owned<MemoryRegion> region_;
    Owned<CompletionQueue> completions_;
    Owned<QueuePair> queue_pair_;
    topomap_verbs_address near_;
    topomap_verbs_address far_{};
};

} // namespace

topomap_failure topomap_probe_open_verbs(const char *device, int port, int gid_index, topomap_buffer *buffer,
                                         topomap_verbs_address *address, topomap_channel **channel) {
    return guarded([&] {
        auto *opened = new VerbsChannel(device, port, gid_index, *buffer);
        *address = opened->address();
        *channel = opened;
    });
}

topomap_failure topomap_probe_connect_verbs(topomap_channel *channel, const topomap_verbs_address *far) {
    return guarded([&] { dynamic_cast<VerbsChannel &>(*channel).connect(*far); });
}
