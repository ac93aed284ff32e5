"""How much memory a probe may take without the kernel ending it, or anything else in its job."""

import re
from collections.abc import Iterator
from pathlib import Path

# For each version of cgroups: where it is mounted, the files with the limit and the usage, and the statistic that
# counts page cache which the kernel would drop first.
_CGROUP_2 = ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file")
_CGROUP_1 = ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_FIGURE = "[0-9]{1,20}"


def room_bytes(memory_node: int, root: Path = Path("/")) -> int:
    """The least of what this NUMA node has to give, and of what each cgroup around this process still allows."""
    meminfo = _read(root / f"sys/devices/system/node/node{memory_node}/meminfo") or _read(root / "proc/meminfo")
    node_kib = sum(_figure(meminfo, name) for name in ("MemFree:", "Inactive(file):", "Active(file):"))
    return max(0, min([node_kib * 1024, *_cgroup_rooms(root)]))


def _cgroup_rooms(root: Path) -> Iterator[int]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, usage_file, droppable = _CGROUP_1 if controllers else _CGROUP_2
        own = Path(group.lstrip("/"))
        for folder in (root / mount / level for level in (own, *own.parents)):
            limit, usage = _read(folder / limit_file).strip(), _read(folder / usage_file).strip()
            if re.fullmatch(_FIGURE, limit) and re.fullmatch(_FIGURE, usage):
                yield int(limit) - int(usage) + _figure(_read(folder / "memory.stat"), droppable)


def _figure(text: str, name: str) -> int:
    match = re.search(rf"(?:^|\s){re.escape(name)}\s+({_FIGURE})", text)
    return int(match[1]) if match else 0


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
