// Compiles only if the probe's own declarations of libibverbs agree with the real header.
#include "probe/verbs_abi.hpp"

#include <infiniband/verbs.h>

using namespace topomap::probe::verbs;

#define SAME_VALUE(own, real) static_assert((own) == static_cast<int>(real))
#define SAME_SIZE(own, real) static_assert(sizeof(own) == sizeof(real))
#define FIELD_IS(own, field, real, path)                                                                               \
    static_assert(offsetof(own, field) == offsetof(real, path) && sizeof(own{}.field) == sizeof(real{}.path))
#define SAME_FIELD(own, real, field) FIELD_IS(own, field, real, field)
#define SAME_ATTRIBUTE(field) SAME_FIELD(QueuePairAttributes, ibv_qp_attr, field)

SAME_VALUE(kLocalWrite, IBV_ACCESS_LOCAL_WRITE);
SAME_VALUE(kRemoteWrite, IBV_ACCESS_REMOTE_WRITE);
SAME_VALUE(kRemoteRead, IBV_ACCESS_REMOTE_READ);
SAME_VALUE(kRelaxedOrdering, IBV_ACCESS_RELAXED_ORDERING);
SAME_VALUE(kEthernet, IBV_LINK_LAYER_ETHERNET);
SAME_VALUE(kGlobalRouteRequired, IBV_QPF_GRH_REQUIRED);
SAME_VALUE(kRetriesExceeded, IBV_WC_RETRY_EXC_ERR);
SAME_VALUE(kReliableConnection, IBV_QPT_RC);
SAME_VALUE(kStateInit, IBV_QPS_INIT);
SAME_VALUE(kStateReadyToReceive, IBV_QPS_RTR);
SAME_VALUE(kStateReadyToSend, IBV_QPS_RTS);
SAME_VALUE(kRdmaWrite, IBV_WR_RDMA_WRITE);
SAME_VALUE(kRdmaRead, IBV_WR_RDMA_READ);
SAME_VALUE(kPortActive, IBV_PORT_ACTIVE);
SAME_VALUE(kSetState, IBV_QP_STATE);
SAME_VALUE(kSetAccess, IBV_QP_ACCESS_FLAGS);
SAME_VALUE(kSetPkeyIndex, IBV_QP_PKEY_INDEX);
SAME_VALUE(kSetPort, IBV_QP_PORT);
SAME_VALUE(kSetPath, IBV_QP_AV);
SAME_VALUE(kSetMtu, IBV_QP_PATH_MTU);
SAME_VALUE(kSetTimeout, IBV_QP_TIMEOUT);
SAME_VALUE(kSetRetries, IBV_QP_RETRY_CNT);
SAME_VALUE(kSetRnrRetries, IBV_QP_RNR_RETRY);
SAME_VALUE(kSetReceiveSequence, IBV_QP_RQ_PSN);
SAME_VALUE(kSetReadsOut, IBV_QP_MAX_QP_RD_ATOMIC);
SAME_VALUE(kSetRnrTimer, IBV_QP_MIN_RNR_TIMER);
SAME_VALUE(kSetSendSequence, IBV_QP_SQ_PSN);
SAME_VALUE(kSetReadsIn, IBV_QP_MAX_DEST_RD_ATOMIC);
SAME_VALUE(kSetFarQueuePair, IBV_QP_DEST_QPN);

SAME_SIZE(Segment, ibv_sge);
SAME_SIZE(WorkRequest, ibv_send_wr);
SAME_SIZE(Completion, ibv_wc);
SAME_SIZE(QueuePairRequest, ibv_qp_init_attr);
SAME_SIZE(QueuePairAttributes, ibv_qp_attr);
static_assert(sizeof(PortAttributes) >= sizeof(ibv_port_attr));

SAME_FIELD(Segment, ibv_sge, addr);
SAME_FIELD(Segment, ibv_sge, length);
SAME_FIELD(Segment, ibv_sge, lkey);
SAME_FIELD(WorkRequest, ibv_send_wr, sg_list);
SAME_FIELD(WorkRequest, ibv_send_wr, num_sge);
SAME_FIELD(WorkRequest, ibv_send_wr, opcode);
SAME_FIELD(Completion, ibv_wc, status);
SAME_FIELD(PortAttributes, ibv_port_attr, state);
SAME_FIELD(PortAttributes, ibv_port_attr, active_mtu);
SAME_FIELD(PortAttributes, ibv_port_attr, lid);
SAME_FIELD(PortAttributes, ibv_port_attr, pkey_tbl_len);
SAME_FIELD(PortAttributes, ibv_port_attr, link_layer);
SAME_FIELD(PortAttributes, ibv_port_attr, flags);
SAME_FIELD(MemoryRegion, ibv_mr, lkey);
SAME_FIELD(MemoryRegion, ibv_mr, rkey);
SAME_FIELD(QueuePair, ibv_qp, qp_num);
SAME_FIELD(QueuePairRequest, ibv_qp_init_attr, send_cq);
SAME_FIELD(QueuePairRequest, ibv_qp_init_attr, recv_cq);
SAME_FIELD(QueuePairRequest, ibv_qp_init_attr, cap);
SAME_FIELD(QueuePairRequest, ibv_qp_init_attr, qp_type);
SAME_FIELD(QueuePairRequest, ibv_qp_init_attr, sq_sig_all);
FIELD_IS(WorkRequest, remote_addr, ibv_send_wr, wr.rdma.remote_addr);
FIELD_IS(WorkRequest, rkey, ibv_send_wr, wr.rdma.rkey);
FIELD_IS(Context, poll_cq, ibv_context, ops.poll_cq);
FIELD_IS(Context, post_send, ibv_context, ops.post_send);

SAME_ATTRIBUTE(qp_state);
SAME_ATTRIBUTE(path_mtu);
SAME_ATTRIBUTE(dest_qp_num);
SAME_ATTRIBUTE(qp_access_flags);
SAME_ATTRIBUTE(ah_attr.grh.dgid);
SAME_ATTRIBUTE(ah_attr.grh.sgid_index);
SAME_ATTRIBUTE(ah_attr.grh.hop_limit);
SAME_ATTRIBUTE(ah_attr.grh.traffic_class);
SAME_ATTRIBUTE(ah_attr.sl);
SAME_ATTRIBUTE(pkey_index);
SAME_ATTRIBUTE(ah_attr.dlid);
SAME_ATTRIBUTE(ah_attr.is_global);
SAME_ATTRIBUTE(ah_attr.port_num);
SAME_ATTRIBUTE(max_rd_atomic);
SAME_ATTRIBUTE(max_dest_rd_atomic);
SAME_ATTRIBUTE(port_num);
SAME_ATTRIBUTE(timeout);
SAME_ATTRIBUTE(retry_cnt);
