"""The TCP connections between ranks, from each rank's samples of its own sockets."""

from typing import Any

import numpy as np

from topomap.trace.recording.cells import Records
from topomap.trace.recording.layout import CellType
from topomap.trace.tables import TcpConnections

# In the order of `enum tcp_field`. The kernel gives times in microseconds.
_FIELDS = (
    "samples",
    "rtt_s",
    "min_rtt_s",
    "max_congestion_window_bytes",
    "max_send_buffer_bytes",
    "max_receive_buffer_bytes",
    "acked_bytes",
    "segments",
    "retransmitted_segments",
    "busy_s",
    "receive_window_limited_s",
    "send_buffer_limited_s",
)
_NOT_A_RANK = -1


def read_connections(records: Records) -> TcpConnections:
    """A connection is the job's if a rank has the same two addresses the other way round."""
    sockets = records.cells[CellType.SOCKET]
    fields, socket = records.cells[CellType.TCP].owned_by(sockets)
    values = np.zeros((len(_FIELDS), len(sockets)), np.int64)
    values[fields.detail, socket] = fields.amount

    src = records.rank_of(sockets)
    ends = list(zip(sockets.count.tolist(), sockets.amount.tolist(), strict=True))
    rank_at = dict(zip(ends, src.tolist(), strict=True))
    dst = np.array([rank_at.get((remote, local), _NOT_A_RANK) for local, remote in ends], np.int32)
    columns: dict[str, Any] = {
        name: row / 1e6 if name.endswith("_s") else row for name, row in zip(_FIELDS, values, strict=True)
    }
    order = np.lexsort((dst, src))
    return TcpConnections(src, dst, **columns).take(order[(dst != _NOT_A_RANK)[order] & (dst != src)[order]])
