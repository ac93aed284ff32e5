"""How much memory a probe may take without the kernel ending or throttling it, or anything else in its job."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from topomap.base.files import text_or_empty


@dataclass(frozen=True)
class _Cgroups:
    """`limits` has the file of each limit with that of the usage that it bounds.

    `droppable` is the statistic of the page cache that the kernel would drop first.
    """

    usual_mount: str
    mount_pattern: str
    limits: dict[str, str]
    droppable: str


_VERSION_2 = _Cgroups(
    "sys/fs/cgroup", r"cgroup2 ", {"memory.max": "memory.current", "memory.high": "memory.current"}, "inactive_file"
)
_VERSION_1 = _Cgroups(
    "sys/fs/cgroup/memory",
    r"cgroup \S+ \S*\bmemory\b",
    {
        "memory.limit_in_bytes": "memory.usage_in_bytes",
        "memory.soft_limit_in_bytes": "memory.usage_in_bytes",
        "memory.memsw.limit_in_bytes": "memory.memsw.usage_in_bytes",
    },
    "total_inactive_file",
)
# Version 1 also tells the limits of groups above those that a container can see.
_INHERITED = {
    "hierarchical_memory_limit": "memory.usage_in_bytes",
    "hierarchical_memsw_limit": "memory.memsw.usage_in_bytes",
}
# Linux does not enforce the last, but batch systems set it to the size at which they end a job.
_RLIMITS = {"Max address space": "VmSize:", "Max data size": "VmData:", "Max resident set": "VmRSS:"}
_NUMBER = "[0-9]{1,20}"


def room_bytes(memory_node: int, root: Path = Path("/")) -> int:
    """The least of what this NUMA node has to give, and of what each cgroup and rlimit of this process still allows."""
    meminfo = text_or_empty(root / f"sys/devices/system/node/node{memory_node}/meminfo") or text_or_empty(
        root / "proc/meminfo"
    )
    node_kib = sum(_number(meminfo, name) or 0 for name in ("MemFree:", "Inactive(file):", "Active(file):"))
    return max(0, min([node_kib * 1024, *_cgroup_rooms(root), *_rlimit_rooms(root)]))


def _cgroup_rooms(root: Path) -> Iterator[int]:
    for line in text_or_empty(root / "proc/self/cgroup", "surrogateescape").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        version = _VERSION_1 if controllers else _VERSION_2
        for folder in _folders(root, version, Path(group)):
            statistics = text_or_empty(folder / "memory.stat")
            limits = [(_number(text_or_empty(folder / limit)), usage) for limit, usage in version.limits.items()]
            limits += [(_number(statistics, name), usage) for name, usage in _INHERITED.items()]
            for limit, usage_file in limits:
                if limit is not None and (usage := _number(text_or_empty(folder / usage_file))) is not None:
                    yield limit - usage + (_number(statistics, version.droppable) or 0)


def _folders(root: Path, version: _Cgroups, group: Path) -> list[Path]:
    """Those of a group and of all above it. A container's mount shows only a part of the hierarchy."""
    pattern = rf"^\S+ \S+ \S+ (\S+) /(\S*) .* - {version.mount_pattern}"
    mountinfo = text_or_empty(root / "proc/self/mountinfo", "surrogateescape")
    mounts = re.findall(pattern, mountinfo, re.M) or [("/", version.usual_mount)]
    shown = [(mount, group.relative_to(top) if group.is_relative_to(top) else Path()) for top, mount in mounts]
    return [root / mount / level for mount, own in shown for level in (own, *own.parents)]


def _rlimit_rooms(root: Path) -> Iterator[int]:
    limits, status = text_or_empty(root / "proc/self/limits"), text_or_empty(root / "proc/self/status")
    for name, usage in _RLIMITS.items():
        if (limit := _number(limits, name)) is not None:
            yield limit - (_number(status, usage) or 0) * 1024


def _number(text: str, name: str = "") -> int | None:
    """The number after `name`, or with which the text begins. None where there is a word, such as "max"."""
    match = re.search(rf"(?:^|\s){re.escape(name)}\s+({_NUMBER})" if name else f"^({_NUMBER})", text)
    return int(match[1]) if match else None
