"""What was measured on a node, reduced to the figures that planning and advice use."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Speed:
    latency_ns: float
    bandwidth_bytes_per_s: float


@dataclass(frozen=True)
class MemoryPath:
    """One thread on a CPU of NUMA node `cpu_node` using the memory of `memory_node`; both are OS indexes."""

    cpu_node: int
    memory_node: int
    latency_ns: float
    read_bytes_per_s: float
    write_bytes_per_s: float


@dataclass(frozen=True)
class DevicePath:
    """A device using a buffer on `memory_node`. To send, the device reads the buffer; to receive, it writes it."""

    device: str
    memory_node: int
    latency_ns: float
    send_bytes_per_s: float
    receive_bytes_per_s: float
    inferred: bool = False


@dataclass(frozen=True)
class Profile:
    """`levels` is the speed of a message between two cores, by the level at which they part (see `Node.parting`)."""

    levels: dict[str, Speed] = field(default_factory=dict)
    memory: tuple[MemoryPath, ...] = ()
    devices: tuple[DevicePath, ...] = ()
