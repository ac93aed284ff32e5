// The part of libibverbs's binary interface (IBVERBS_1.1) that the probe uses, so that it builds without the headers.
// Structures that the library allocates are cut off after the last field needed. A test compares the offsets and
// constants with <infiniband/verbs.h>.
#pragma once

#include <cstddef>
#include <cstdint>

namespace topomap::probe::verbs {

constexpr unsigned kLocalWrite = 1, kRemoteWrite = 2, kRemoteRead = 4, kRelaxedOrdering = 1U << 20U;
constexpr int kReliableConnection = 2;
constexpr int kStateInit = 1, kStateReadyToReceive = 2, kStateReadyToSend = 3;
constexpr int kRdmaWrite = 0, kRdmaRead = 4;
constexpr int kPortActive = 4;
constexpr uint8_t kEthernet = 2, kGlobalRouteRequired = 1;
constexpr int kRetriesExceeded = 12;

// Which fields of QueuePairAttributes to apply.
constexpr unsigned kSetState = 1U << 0U, kSetAccess = 1U << 3U, kSetPkeyIndex = 1U << 4U, kSetPort = 1U << 5U,
                   kSetPath = 1U << 7U, kSetMtu = 1U << 8U, kSetTimeout = 1U << 9U, kSetRetries = 1U << 10U,
                   kSetRnrRetries = 1U << 11U, kSetReceiveSequence = 1U << 12U, kSetReadsOut = 1U << 13U,
                   kSetRnrTimer = 1U << 15U, kSetSendSequence = 1U << 16U, kSetReadsIn = 1U << 17U,
                   kSetFarQueuePair = 1U << 20U;

struct AddressHandle;
struct Device;
struct ProtectionDomain;
struct CompletionQueue;
struct QueuePair;

struct Segment {
    uint64_t addr;
    uint32_t length, lkey;
};

struct WorkRequest {
    uint64_t wr_id;
    WorkRequest *next;
    Segment *sg_list;
    int num_sge, opcode;
    unsigned send_flags, imm_data;
    uint64_t remote_addr;
    uint32_t rkey;
    char other_opcodes[76];
};

struct Completion {
    uint64_t wr_id;
    int status;
    char rest[36];
};

// Polling and posting are inline functions in the header, which call through this table.
struct Context {
    Device *device;
    void *before_poll_cq[11];
    int (*poll_cq)(CompletionQueue *, int, Completion *);
    void *before_post_send[13];
    int (*post_send)(QueuePair *, WorkRequest *, WorkRequest **);
};

struct PortAttributes {
    int state, max_mtu, active_mtu;
    char before_pkey_tbl_len[20];
    uint16_t pkey_tbl_len, lid;
    char before_link_layer[10];
    uint8_t link_layer, flags;
    char rest[80]; // later versions have added fields
};

struct MemoryRegion {
    void *before_handle[4];
    uint32_t handle, lkey, rkey;
};

struct QueuePair {
    void *before_handle[6];
    uint32_t handle, qp_num;
};

struct Capacity {
    uint32_t max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data;
};

struct QueuePairRequest {
    void *qp_context;
    CompletionQueue *send_cq, *recv_cq;
    void *srq;
    Capacity cap;
    int qp_type, sq_sig_all;
};

struct GlobalRoute {
    alignas(uint64_t) uint8_t dgid[16];
    uint32_t flow_label;
    uint8_t sgid_index, hop_limit, traffic_class;
};

struct Path {
    GlobalRoute grh;
    uint16_t dlid;
    uint8_t sl, src_path_bits, static_rate, is_global, port_num;
};

struct QueuePairAttributes {
    int qp_state, cur_qp_state, path_mtu, path_mig_state;
    uint32_t qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags;
    Capacity cap;
    Path ah_attr, alt_ah_attr;
    uint16_t pkey_index, alt_pkey_index;
    uint8_t en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout,
        retry_cnt, rnr_retry, alt_port_num, alt_timeout;
    uint32_t rate_limit;
};

} // namespace topomap::probe::verbs
