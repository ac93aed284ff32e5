"""What the listings of InfiniBand's tools share: cables between ports, their rates, and the hosts behind adapters.

An adapter belongs to the host whose name begins its description, as in "n001 mlx5_0".
"""

import functools
import math
import re
from collections.abc import Hashable
from typing import NamedTuple

from topomap.base.errors import notice, quoted
from topomap.base.input_file import InputFile
from topomap.base.units import counted
from topomap.machine.fabric import Fabric
from topomap.machine.fabrics.builder import FabricBuilder, Vertex, host, switch
from topomap.text.rows import is_prompt

# Data rates of one lane, after line coding.
_LANE_GBIT_PER_S = {
    "SDR": 2,
    "DDR": 4,
    "QDR": 8,
    "FDR10": 10,
    "FDR": 13.64,
    "EDR": 25,
    "HDR": 50,
    "NDR": 100,
    "XDR": 200,
}
_USUAL_LANES = 4
_RATE = re.compile(r"(?:\b([0-9]{1,2})[xX]\s?|^)(FDR10\b|[A-Z]DR)([1-8]00)?\b")

_ASIDES = ("#", "ibwarn:", "src/", "DR path", "[sudo]", "Script done")
_SWITCH_NAME = re.compile(r"MF[0-9]+;([^:]+):.*")
_IN_SWITCH = "aggregation node"
_DEVICE = r"mlx[0-9]_\w+|HCA-[0-9]+"
_HOST_NAME = re.compile(rf"([^\s/:]+?)(?:[_-](?:{_DEVICE}))?(?![^\s/:])")
_UNSET_NAME = re.compile(r"localhost(?:\..*)?|ubuntu|\(none\)|hca-[0-9]+|mlx[0-9]_[0-9]+", re.IGNORECASE)
# An adapter whose host has not named it gives its model and maker. A host may be called mt01 or quantum all the same.
_MODEL = re.compile(
    rf"(?-i:MT[0-9]{{4,5}})$|(?:mt[0-9]{{4,5}}|mellanox|nvidia|quantum|qlogic|intel)\s+(?!\s|{_DEVICE}|\w+[0-9]$)"
    r"|.*(?:mellanox technologies|\bconnectx|\binfinihost)",
    re.IGNORECASE,
)


class End(NamedTuple):
    """`kind` is S for a switch, H for an adapter and R for a router. `device` is its GUID, where that is listed."""

    kind: str
    device: Hashable
    port: int
    description: str


class Cable(NamedTuple):
    near: End
    far: End
    bandwidth_bytes_per_s: float
    line: int


def named_rate(text: str) -> float:
    """In bytes per second, from a name such as 4xHDR, EDR or HDR100; NaN for any other."""
    match = _RATE.search(text)
    if not match:
        return math.nan
    gigabits = int(match[3] or 0) or int(match[1] or _USUAL_LANES) * _LANE_GBIT_PER_S.get(match[2], math.nan)
    return gigabits * 1e9 / 8


def first_lines(file: InputFile) -> list[str]:
    """Those that tell the format."""
    return [text[:500] for _, text in file.head(20, _ASIDES)]


def pass_over(file: InputFile, number: int, line: str, tool: str, *, in_data: bool) -> None:
    """Allows a title above the data, and prompts and the tool's own warnings anywhere."""
    if in_data and not line.startswith(_ASIDES) and not is_prompt(line):
        hint = f"save the whole output again, as with {tool} > FILE"
        raise file.error(f"{quoted(line)} is cut short or wrapped, or is not from {tool}", hint, number)


def check_both_ends(file: InputFile, cables: list[Cable], tool: str, *, excerpt_allowed: bool) -> None:
    """Each cable is listed from both its ends. Lines of ports stand alone, so people pick some out with grep."""
    listed = {cable.near[:3] for cable in cables}
    lone = next((cable for cable in cables if cable.far[:3] not in listed), None)
    if lone is None:
        return
    problem = "this cable is listed from one end only, so the file is cut short or is an excerpt"
    if not excerpt_allowed:
        raise file.error(problem, f"save the whole output of {tool} again", lone.line)
    notice(f"{file}, line {lone.line}: {problem}; the network may be incomplete")


def fabric_of(file: InputFile, cables: list[Cable]) -> Fabric:
    # A node name map changes what an adapter's peers call it, and not the adapter's own record, so peers come last.
    ends = [*(cable.near for cable in cables), *(cable.far for cable in cables)]
    descriptions = {end.device: end.description.strip() for end in ends if end.description.strip()}
    vertex_of = functools.cache(lambda kind, device: _vertex(kind, device, descriptions.get(device, "")))
    builder, done = FabricBuilder(file), set()
    for cable in cables:
        ports = frozenset(end[:3] for end in (cable.near, cable.far))
        near, far = vertex_of(*cable.near[:2]), vertex_of(*cable.far[:2])
        if near and far and ports not in done:
            builder.link(near, far, cable.bandwidth_bytes_per_s)
        done.add(ports)
    nameless = {end.device: descriptions.get(end.device, "") for end in ends if not vertex_of(*end[:2])}
    if left_out := [text for text in nameless.values() if _IN_SWITCH not in text.lower()]:
        told = f"left out {counted(len(left_out), 'adapter')} of no named host, such as {quoted(left_out[0])}"
        notice(f"{file}: {told}; the tool's --node-name-map gives them names")
    return builder.fabric()


def _vertex(kind: str, device: Hashable, description: str) -> Vertex | None:
    if kind != "H":
        managed = _SWITCH_NAME.fullmatch(description)
        unnamed = f"{device:#018x}" if isinstance(device, int) else "switch"
        return switch(managed[1] if managed else description or unnamed, device)
    name = _HOST_NAME.match(description)
    if not name or _UNSET_NAME.fullmatch(name[1]) or _MODEL.match(description) or _IN_SWITCH in description.lower():
        return None
    return host(name[1])
