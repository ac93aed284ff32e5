// One-sided RDMA over a reliable connection. To send is to write the far buffer, and to receive is to read it.
#include "probe/channel.hpp"
#include "probe/verbs_abi.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <endian.h>
#include <memory>
#include <optional>
#include <stdexcept>

using namespace topomap::probe;
using namespace topomap::probe::verbs;

namespace {

// Enough in flight to fill a link of 800 Gbit/s with a round trip of 80 microseconds.
constexpr size_t kMessageBytes = size_t{256} << 10U;
constexpr int kQueueDepth = 32;
// What ConnectX NICs allow. A NIC that allows fewer refuses, and is asked again for half.
constexpr uint8_t kMostReadsInFlight = 16;
// The NIC retries a lost packet after 4.096 us x 2^kTimeoutExponent, and then fails the request by itself.
constexpr uint8_t kTimeoutExponent = 18, kRetries = 7;
// RoCE has no LIDs, and some drivers take the UDP source port from that field.
constexpr uint16_t kRoceSourcePort = 0xc000;
constexpr int kFullMember = 0x8000;
// The first eight, six and four bytes of a GID.
constexpr uint64_t kLinkLocalPrefix = 0xfe80000000000000, kSiteLocalPrefix = 0xfec000000000,
                   kFloatingLidPrefix = 0xfec00000;
constexpr double kSilenceLimitSeconds = 30;
constexpr unsigned kAccess = kLocalWrite | kRemoteWrite | kRemoteRead;

template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object *)>;

uint64_t word_at(const uint8_t *gid, int first, int bytes) {
    uint64_t word = 0;
    for (int i = first; i < first + bytes; ++i)
        word = word << 8U | gid[i];
    return word;
}

// The LID by which other subnets reach a port through a router, or 0.
uint16_t floating_lid(const uint8_t *gid) {
    return word_at(gid, 0, 4) == kFloatingLidPrefix ? word_at(gid, 4, 2) : 0;
}

class VerbsChannel : public topomap_channel {
public:
    VerbsChannel(const std::string &device, const topomap_verbs_route &route, const topomap_buffer &buffer)
        : buffer_(buffer), route_(route), context_(open_device(device)), port_(query_port()),
          domain_(create<ProtectionDomain>("ibv_alloc_pd", "ibv_dealloc_pd", context_.get())), gid_index_(find_gid()),
          pkey_index_(find_pkey()), region_(register_buffer()),
          completions_(create<CompletionQueue>("ibv_create_cq", "ibv_destroy_cq", context_.get(), kQueueDepth, nullptr,
                                               nullptr, 0)),
          queue_pair_(create_queue_pair()), near_(find_address()) {}

    const topomap_verbs_address &address() const { return near_; }

    void connect(const topomap_verbs_address &far) {
        far_ = far;
        QueuePairAttributes attributes{};
        attributes.port_num = route_.port;
        attributes.pkey_index = pkey_index_;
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

    // A write completes when the far NIC has acknowledged it.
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

    PortAttributes query_port() const {
        PortAttributes port{};
        const auto query = library_.function<int(Context *, uint8_t, PortAttributes *)>("ibv_query_port");
        if (query(context_.get(), route_.port, &port) != 0 || port.state != kPortActive)
            throw std::runtime_error("port " + std::to_string(route_.port) + " is not active");
        return port;
    }

    bool query_gid(uint8_t index, uint8_t *gid) const {
        const auto query = library_.function<int(Context *, uint8_t, int, void *)>("ibv_query_gid");
        return query(context_.get(), route_.port, index, gid) == 0 && word_at(gid, 8, 8) != 0;
    }

    // A RoCE port may list a GID that this process cannot use, and making an address of it is what tells.
    uint8_t find_gid() const {
        for (int i = 0; i < route_.gid_count; ++i) {
            Path path = path_from(route_.gid_indexes[i]);
            if (!query_gid(path.grh.sgid_index, path.grh.dgid))
                continue;
            if (i == route_.gid_count - 1)
                return path.grh.sgid_index;
            path.is_global = 1;
            path.dlid = kRoceSourcePort;
            const auto make = library_.function<AddressHandle *(ProtectionDomain *, Path *)>("ibv_create_ah");
            if (AddressHandle *handle = make(domain_.get(), &path)) {
                library_.function<int(AddressHandle *)>("ibv_destroy_ah")(handle);
                return path.grh.sgid_index;
            }
        }
        throw std::runtime_error("the port has no usable GID at index " + std::to_string(route_.gid_indexes[0]));
    }

    // Two limited members of a partition cannot reach each other, so the first full membership is best.
    uint16_t find_pkey() const {
        if (port_.link_layer == kEthernet)
            return 0;
        const auto query = library_.function<int(Context *, uint8_t, int, uint16_t *)>("ibv_query_pkey");
        std::optional<uint16_t> limited;
        for (uint16_t index = 0; index < port_.pkey_tbl_len; ++index) {
            uint16_t key = 0;
            if (query(context_.get(), route_.port, index, &key) != 0)
                continue;
            const int partition = be16toh(key) % kFullMember;
            if (partition == 0 || (route_.partition >= 0 && partition != route_.partition))
                continue;
            if (be16toh(key) >= kFullMember)
                return index;
            limited = limited.value_or(index);
        }
        if (!limited && route_.partition >= 0)
            throw std::runtime_error("the port is not in the partition that UCX_IB_PKEY names");
        return limited.value_or(0);
    }

    // Strict ordering costs some processors much of the NIC's rate, and some firmware refuses it. Only the later call
    // takes the flag.
    Owned<MemoryRegion> register_buffer() const {
        constexpr const char *kLaterCall = "ibv_reg_mr_iova2";
        if (route_.relaxed_ordering && library_.has(kLaterCall)) {
            const auto destroy = library_.function<int(MemoryRegion *)>("ibv_dereg_mr");
            const auto make =
                library_.function<MemoryRegion *(ProtectionDomain *, void *, size_t, uint64_t, unsigned)>(kLaterCall);
            if (MemoryRegion *region = make(domain_.get(), buffer_.data, buffer_.bytes,
                                            reinterpret_cast<uintptr_t>(buffer_.data), kAccess | kRelaxedOrdering))
                return {region, destroy};
        }
        return create<MemoryRegion>("ibv_reg_mr", "ibv_dereg_mr", domain_.get(), buffer_.data, buffer_.bytes, kAccess);
    }

    topomap_verbs_address find_address() const {
        topomap_verbs_address address{};
        query_gid(gid_index_, address.gid);
        address.buffer = reinterpret_cast<uintptr_t>(buffer_.data);
        address.buffer_bytes = buffer_.bytes;
        address.key = region_->rkey;
        address.queue_pair = queue_pair_->qp_num;
        address.lid = port_.lid;
        address.mtu = route_.mtu ? std::min(route_.mtu, port_.active_mtu) : port_.active_mtu;
        return address;
    }

    Path path_from(uint8_t gid_index) const {
        Path path{};
        path.port_num = route_.port;
        path.sl = route_.service_level;
        path.grh.sgid_index = gid_index;
        path.grh.hop_limit = route_.hop_limit;
        path.grh.traffic_class = route_.traffic_class;
        return path;
    }

    // A LID is enough only inside an InfiniBand subnet that is not routed, and between ports that are not virtual.
    Path path_to(const topomap_verbs_address &far) const {
        const bool roce = port_.link_layer == kEthernet;
        const uint64_t prefix = word_at(near_.gid, 0, 8);
        const bool routed = prefix != word_at(far.gid, 0, 8) ||
                            (prefix != kLinkLocalPrefix && word_at(near_.gid, 0, 6) != kSiteLocalPrefix);
        const bool by_flid =
            floating_lid(near_.gid) && floating_lid(far.gid) && word_at(near_.gid, 6, 2) != word_at(far.gid, 6, 2);
        Path path = path_from(gid_index_);
        path.dlid = roce ? kRoceSourcePort : by_flid ? floating_lid(far.gid) : far.lid;
        path.is_global = roce || routed || far.lid == 0 || route_.is_global || (port_.flags & kGlobalRouteRequired);
        std::memcpy(path.grh.dgid, far.gid, sizeof far.gid);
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
        if (!answered_ && done[0].status == kRetriesExceeded)
            throw std::runtime_error(TOPOMAP_NO_ANSWER);
        answered_ = true;
        for (int i = 0; i < count; ++i)
            if (done[i].status != 0)
                throw std::runtime_error(std::string("RDMA: ") +
                                         library_.function<const char *(int)>("ibv_wc_status_str")(done[i].status));
        return count;
    }

    const SharedLibrary library_{"libibverbs.so.1"};
    topomap_buffer buffer_;
    topomap_verbs_route route_;
    Owned<Context> context_;
    PortAttributes port_;
    Owned<ProtectionDomain> domain_;
    uint8_t gid_index_;
    uint16_t pkey_index_;
    Owned<MemoryRegion> region_;
    Owned<CompletionQueue> completions_;
    Owned<QueuePair> queue_pair_;
    topomap_verbs_address near_;
    topomap_verbs_address far_{};
    bool answered_ = false;
};

} // namespace

topomap_failure topomap_probe_open_verbs(const char *device, const topomap_verbs_route *route, topomap_buffer *buffer,
                                         topomap_verbs_address *address, topomap_channel **channel) {
    return guarded([&] {
        auto *opened = new VerbsChannel(device, *route, *buffer);
        *address = opened->address();
        *channel = opened;
    });
}

topomap_failure topomap_probe_connect_verbs(topomap_channel *channel, const topomap_verbs_address *far) {
    return guarded([&] { dynamic_cast<VerbsChannel &>(*channel).connect(*far); });
}
