"""What was measured on a node, reduced to the values that planning and advice use. None is "not measured"."""

from dataclasses import dataclass, field

DOUBLE_COPY = "shared"
COPY_METHODS = (DOUBLE_COPY, "cma", "vmsplice")
"""Two copies through shared memory; one by `process_vm_readv`; one through a pipe."""

# A method that leads by less than this is within the noise of a short measurement.
_CLEAR_LEAD = 1.05


@dataclass(frozen=True)
class Speed:
    latency_ns: float
    bandwidth_bytes_per_s: float


@dataclass(frozen=True)
class MemoryPath:
    """One thread on a CPU of NUMA node `cpu_node` using the memory of `memory_node`; both are OS indexes.

    The saturated values are the sum over one thread on each of that NUMA node's cores. The loaded ones are again one
    thread's, while the NUMA node's other cores read the same memory.
    """

    cpu_node: int
    memory_node: int
    latency_ns: float
    read_bytes_per_s: float
    write_bytes_per_s: float
    saturated_read_bytes_per_s: float | None = None
    saturated_write_bytes_per_s: float | None = None
    loaded_latency_ns: float | None = None
    loaded_read_bytes_per_s: float | None = None


@dataclass(frozen=True)
class DevicePath:
    """A device using a buffer on `memory_node`. To send, the device reads the buffer; to receive, it writes it.

    `device` is a `Nic.name` or a `Gpu.name`. The loaded rates hold while other threads use the link between the
    device's NUMA node and the buffer's. An inferred path comes from the topology and was not measured.
    """

    device: str
    memory_node: int
    latency_ns: float
    send_bytes_per_s: float
    receive_bytes_per_s: float
    inferred: bool = False
    loaded_send_bytes_per_s: float | None = None
    loaded_receive_bytes_per_s: float | None = None


@dataclass(frozen=True)
class CopyCurve:
    """The rate of messages of ascending sizes between two cores that part at `level`, by one of COPY_METHODS.

    With `cold`, each message uses buffers that have left the caches; otherwise all use the same ones.
    """

    method: str
    level: str
    cold: bool
    sizes_bytes: tuple[int, ...]
    bytes_per_s: tuple[float, ...]


@dataclass(frozen=True)
class Profile:
    """`levels` is the speed of a message between two cores, by the level at which they part (see `Node.parting`).

    `forbidden_copies` gives the system's reason for each copy method that it refused.
    """

    levels: dict[str, Speed] = field(default_factory=dict)
    memory: tuple[MemoryPath, ...] = ()
    devices: tuple[DevicePath, ...] = ()
    copies: tuple[CopyCurve, ...] = ()
    forbidden_copies: dict[str, str] = field(default_factory=dict)

    def check(self) -> None:
        for record in (*self.levels.values(), *self.memory, *self.devices):
            values = [value for name, value in vars(record).items() if name.endswith(("_ns", "_per_s"))]
            if any(value is not None and value <= 0 for value in values):
                raise ValueError("a measured rate or latency is not above zero")
        if not all(len(curve.sizes_bytes) == len(curve.bytes_per_s) > 0 for curve in self.copies):
            raise ValueError("a curve does not have a rate for each size")

    def copy_curve(self, method: str, level: str, *, cold: bool) -> CopyCurve | None:
        return next((c for c in self.copies if (c.method, c.level, c.cold) == (method, level, cold)), None)

    def takeover_bytes(self, method: str, level: str, *, cold: bool) -> int | None:
        """The least size at which `method` clearly beats the double copy and after which it never falls behind.

        None if there is no such size, or if either method was not measured.
        """
        curve, double = self.copy_curve(method, level, cold=cold), self.copy_curve(DOUBLE_COPY, level, cold=cold)
        if curve is None or double is None:
            return None
        takeover = None
        for size, rate, rival in zip(curve.sizes_bytes, curve.bytes_per_s, double.bytes_per_s, strict=True):
            if rate * _CLEAR_LEAD < rival:
                takeover = None
            elif takeover is None and rate > rival * _CLEAR_LEAD:
                takeover = size
        return takeover
