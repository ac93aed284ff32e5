/* Stands in for libibverbs.so.1, built against the real header: one NIC, mock0, on a fabric with rules.
 * As on a real one, a connection that breaks them is made without complaint, and its first transfer times out. */
#include <endian.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#undef ibv_query_port
#undef ibv_reg_mr

enum { TABLE = 8, LID = 7, FULL_MEMBER = 0x8000, ANY = -1 };

/* Set by the test. The fabric carries only packets from `gid` in `partition`, with `sl` and `traffic_class`. */
struct {
    int roce, grh_required, global_only, relaxed_only, strict_only, no_queue_pairs, dead_gid;
    int gid, partition, sl, traffic_class, largest_mtu;
    int pkeys[TABLE];
    uint8_t gids[TABLE][16];
} mock_fabric;
int mock_resources_held;

struct queue {
    struct ibv_cq cq;
    int waiting;
    enum ibv_wc_status status;
};

struct pair {
    struct ibv_qp qp;
    int pkey;
    bool delivers;
};

static void *held(size_t bytes) {
    mock_resources_held++;
    return calloc(1, bytes);
}

static int released(void *object) {
    mock_resources_held--;
    free(object);
    return 0;
}

static void *refused(int error) {
    errno = error;
    return NULL;
}

static bool is(int wanted, int found) {
    return wanted == ANY || wanted == found;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    (void)bad;
    struct queue *queue = (struct queue *)qp->send_cq;
    void *near = (void *)request->sg_list->addr, *far = (void *)request->wr.rdma.remote_addr;
    bool writes = request->opcode == IBV_WR_RDMA_WRITE;
    queue->waiting++;
    queue->status = ((struct pair *)qp)->delivers ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR;
    if (queue->status == IBV_WC_SUCCESS)
        memcpy(writes ? far : near, writes ? near : far, request->sg_list->length);
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *done) {
    struct queue *queue = (struct queue *)cq;
    int count = 0;
    for (; count < most && queue->waiting; queue->waiting--)
        done[count++].status = queue->status;
    return count;
}

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device device;
    static struct ibv_device *list[] = {&device, NULL};
    (void)count;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {
    (void)list;
}

const char *ibv_get_device_name(struct ibv_device *device) {
    (void)device;
    return "mock0";
}

const char *ibv_wc_status_str(enum ibv_wc_status status) {
    (void)status;
    return "failed";
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = held(sizeof *context);
    *context = (struct ibv_context){.device = device, .ops = {.poll_cq = poll_cq, .post_send = post_send}};
    return context;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attributes) {
    (void)context;
    struct ibv_port_attr whole = {.state = IBV_PORT_ACTIVE,
                                  .active_mtu = IBV_MTU_4096,
                                  .pkey_tbl_len = TABLE,
                                  .lid = mock_fabric.roce ? 0 : LID,
                                  .link_layer = mock_fabric.roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
                                  .flags = mock_fabric.grh_required ? IBV_QPF_GRH_REQUIRED : 0};
    memcpy(attributes, &whole, offsetof(struct ibv_port_attr, port_cap_flags2));
    return port == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    (void)context, (void)port;
    if (index >= TABLE)
        return -1;
    memcpy(gid, mock_fabric.gids[index], sizeof *gid);
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
    (void)context, (void)port;
    *key = htobe16(mock_fabric.pkeys[index]);
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    (void)context;
    return held(sizeof(struct ibv_pd));
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *domain, struct ibv_ah_attr *path) {
    (void)domain;
    return path->grh.sgid_index == mock_fabric.dead_gid ? refused(ENODEV) : held(sizeof(struct ibv_ah));
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *data, size_t bytes, uint64_t iova, unsigned access) {
    (void)domain, (void)bytes;
    bool forbidden = access & IBV_ACCESS_RELAXED_ORDERING ? mock_fabric.strict_only : mock_fabric.relaxed_only;
    return forbidden || iova != (uintptr_t)data ? refused(EINVAL) : held(sizeof(struct ibv_mr));
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *data, size_t bytes, int access) {
    return ibv_reg_mr_iova2(domain, data, bytes, (uintptr_t)data, access & ~IBV_ACCESS_OPTIONAL_RANGE);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *own, struct ibv_comp_channel *channel,
                             int vector) {
    (void)context, (void)size, (void)own, (void)channel, (void)vector;
    return held(sizeof(struct queue));
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *request) {
    (void)domain;
    if (mock_fabric.no_queue_pairs)
        return refused(EOPNOTSUPP);
    struct pair *pair = held(sizeof *pair);
    pair->qp.send_cq = request->send_cq;
    return &pair->qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int fields) {
    struct pair *pair = (struct pair *)qp;
    const struct ibv_ah_attr *path = &attributes->ah_attr;
    if (fields & IBV_QP_PKEY_INDEX)
        pair->pkey = mock_fabric.pkeys[attributes->pkey_index];
    if (!(fields & IBV_QP_AV))
        return 0;
    if (!path->is_global && (mock_fabric.roce || mock_fabric.grh_required))
        return EINVAL;
    bool addressed = path->is_global ? !memcmp(&path->grh.dgid, mock_fabric.gids[mock_fabric.gid], 16) &&
                                           path->grh.sgid_index == mock_fabric.gid && path->grh.hop_limit > 1 &&
                                           is(mock_fabric.traffic_class, path->grh.traffic_class)
                                     : !mock_fabric.global_only;
    pair->delivers = addressed && (mock_fabric.roce || path->dlid == LID) && is(mock_fabric.sl, path->sl) &&
                     pair->pkey == (mock_fabric.partition | FULL_MEMBER) &&
                     (int)attributes->path_mtu <= mock_fabric.largest_mtu;
    return 0;
}

#define RELEASES(function, type)                                                                                       \
    int function(struct type *object) {                                                                                \
        return released(object);                                                                                       \
    }
RELEASES(ibv_close_device, ibv_context)
RELEASES(ibv_dealloc_pd, ibv_pd)
RELEASES(ibv_destroy_ah, ibv_ah)
RELEASES(ibv_dereg_mr, ibv_mr)
RELEASES(ibv_destroy_cq, ibv_cq)
RELEASES(ibv_destroy_qp, ibv_qp)
