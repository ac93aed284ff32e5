"""`by_handle.py LIBRARY PREFIX` calls MPICH through its dlopen handle, as bindings without a compiled part do."""

import ctypes
import sys

WORLD, BYTE, STATUS_IGNORE = 0x44000000, 0x4C00010D, ctypes.c_void_p(1)

library = ctypes.CDLL(sys.argv[1])
init, rank_in, send, receive, finalize = (
    library[f"{sys.argv[2]}_{name}"] for name in ("Init", "Comm_rank", "Send", "Recv", "Finalize")
)
rank, data = ctypes.c_int(), ctypes.create_string_buffer(1000)
init(None, None)
rank_in(WORLD, ctypes.byref(rank))
for _ in range(5):
    if rank.value == 0:
        send(data, len(data), BYTE, 1, 0, WORLD)
    else:
        receive(data, len(data), BYTE, 0, 0, WORLD, STATUS_IGNORE)
sys.exit(finalize())
