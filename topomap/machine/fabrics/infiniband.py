"""The output of `ibnetdiscover` and `iblinkinfo`: cables between ports, their rates, and the hosts behind adapters.

An adapter belongs to the host whose name begins its description, as in "n001 mlx5_0".
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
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

# ibnetdiscover. Tabs may be gone altogether from text that was copied from a terminal.
_RECORD = re.compile(r'(?:Switch|Ca|Rt)\s*[0-9]+\s*"([SHR])-([0-9a-fA-F]+)"\s*(?:#\s*"([^"]*)")?')
_RECORD_PORT = re.compile(r'\[([0-9]{1,4})\][^"]*"([SHR])-([0-9a-fA-F]+)"\[([0-9]{1,4})\][^"]*(?:"([^"]*)")?(.*)')
_RECORD_OTHER = re.compile(r"#|(?:vendid|devid|sysimgguid|switchguid|caguid|rtguid)=|Non-Chassis|Chassis|Hostname:")
_PORT_END = r"(SW|CA|RT)\s+[0-9]+\s+([0-9]{1,4})\s+0x([0-9a-fA-F]+)"
_PORT = re.compile(_PORT_END + r"\s+(\S+\s+\S+)\s+")
_PORT_PEER = re.compile(rf"-\s+{_PORT_END}\s+\(\s*'([^']*)'\s+-\s+'([^']*)'\s*\)")
_PORT_KINDS = {"SW": "S", "CA": "H", "RT": "R"}

# iblinkinfo.
_HEADING = re.compile(r"(Switch|CA|Router):?\s*(?:0x[0-9a-fA-F]+ )?(.*):")
_LID_AND_PORT = r"([0-9]{1,5})\s+([0-9]{1,4})\[[ 0-9]*\]\s*"
_NEAR = re.compile(rf'(?:0x([0-9a-fA-F]+)\s+(?:"([^"]*)"\s*)?)?{_LID_AND_PORT}==\((.*?)\)==>\s*')
_FAR = re.compile(rf'(?:0x([0-9a-fA-F]+)\s+)?{_LID_AND_PORT}"([^"]*)"\s*\(.*\)')
_NO_FAR = re.compile(r'\[\s*\]\s*""\s*\(\s*\)|"Port not available"')
_SPEED = re.compile(r"([0-9]{1,2})X\s+([0-9.]+) Gbps( \(FDR10\))?")
# By the signalling rate of one lane.
_GENERATIONS = {
    "2.5": "SDR",
    "5.0": "DDR",
    "10.0": "QDR",
    "14.0625": "FDR",
    "25.78125": "EDR",
    "53.125": "HDR",
    "106.25": "NDR",
    "212.5": "XDR",
}
_HEADING_KINDS = {"Switch": "S", "CA": "H", "Router": "R"}
_MOST_ADAPTER_PORTS = 2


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


def _first_lines(file: InputFile) -> list[str]:
    """Those that tell the format."""
    return [text[:500] for _, text in file.head(20, _ASIDES)]


def _pass_over(file: InputFile, number: int, line: str, tool: str, *, in_data: bool) -> None:
    """Allows a title above the data, and prompts and the tool's own warnings anywhere."""
    if in_data and not line.startswith(_ASIDES) and not is_prompt(line):
        hint = f"save the whole output again, as with {tool} > FILE"
        raise file.error(f"{quoted(line)} is cut short or wrapped, or is not from {tool}", hint, number)


def _check_both_ends(file: InputFile, cables: list[Cable], tool: str, *, excerpt_allowed: bool) -> None:
    """Each cable is listed from both its ends. Lines of ports stand alone, so people pick some out with grep."""
    listed = {cable.near[:3] for cable in cables}
    lone = next((cable for cable in cables if cable.far[:3] not in listed), None)
    if lone is None:
        return
    problem = "this cable is listed from one end only, so the file is cut short or is an excerpt"
    if not excerpt_allowed:
        raise file.error(problem, f"save the whole output of {tool} again", lone.line)
    notice(f"{file}, line {lone.line}: {problem}; the network may be incomplete")


def _fabric_of(file: InputFile, cables: list[Cable]) -> Fabric:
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


def is_ibnetdiscover(file: InputFile) -> bool:
    return any(_RECORD.match(text) or _PORT.match(text) for text in _first_lines(file))


def read_ibnetdiscover(file: InputFile) -> Fabric:
    """It has a record for each device, or with `--ports` a line for each port."""
    by_port = any(map(_PORT.match, _first_lines(file)))
    cables = list(_port_cables(file) if by_port else _record_cables(file))
    _check_both_ends(file, cables, "ibnetdiscover", excerpt_allowed=by_port)
    return _fabric_of(file, cables)


def _record_cables(file: InputFile) -> Iterator[Cable]:
    device = None
    for number, line in file.lines():
        if match := _RECORD.match(line):
            device = End(match[1], int(match[2], 16), 0, match[3] or "")
        elif device and (match := _RECORD_PORT.match(line)):
            far = End(match[2], int(match[3], 16), int(match[4]), match[5] or "")
            yield Cable(device._replace(port=int(match[1])), far, named_rate(match[6]), number)
        elif not _RECORD_OTHER.match(line):
            _pass_over(file, number, line, "ibnetdiscover", in_data=device is not None)


def _port_cables(file: InputFile) -> Iterator[Cable]:
    in_data = False
    for number, line in file.lines():
        port = _PORT.match(line)
        rest = line[port.end() :] if port else ""
        if port and (peer := _PORT_PEER.fullmatch(rest)):
            near = End(_PORT_KINDS[port[1]], int(port[3], 16), int(port[2]), peer[4])
            yield Cable(
                near, End(_PORT_KINDS[peer[1]], int(peer[3], 16), int(peer[2]), peer[5]), named_rate(port[4]), number
            )
        elif not (rest.startswith("'") and rest.endswith("'")) and not line.startswith("#"):
            _pass_over(file, number, line, "ibnetdiscover", in_data=in_data or bool(port))
        in_data |= bool(port)


def is_iblinkinfo(file: InputFile) -> bool:
    return any(map(_NEAR.match, _first_lines(file)))


def read_iblinkinfo(file: InputFile) -> Fabric:
    """It has a heading for each device and a line for each port, or with `--line` only the lines."""
    cables, ports = _link_cables(file)
    kinds = {end.device: _kind_by_ports(end, ports[end.device]) for cable in cables for end in cable[:2]}
    headed = {cable.near.device: cable.near.kind for cable in cables if cable.near.kind}
    kinds |= headed
    if set(headed.values()) == {"H"}:
        kinds |= dict.fromkeys(kinds.keys() - headed.keys(), "S")
    cables = [
        Cable(near._replace(kind=kinds[near.device]), far._replace(kind=kinds[far.device]), rate, line)
        for near, far, rate, line in cables
    ]
    # With --switches-only, adapters are seen from their switches alone.
    near_kinds = {cable.near.kind for cable in cables}
    checked = cables if "H" in near_kinds else [cable for cable in cables if cable.far.kind != "H"]
    _check_both_ends(file, checked, "iblinkinfo", excerpt_allowed=not headed)
    return _fabric_of(file, cables)


def _kind_by_ports(end: End, ports: set[int]) -> str:
    """Each port of an adapter has a GUID and a LID of its own, and the ports of a switch share theirs."""
    shared = len(ports) > 1 and end.device != (0, end.description)
    return "S" if shared or max(ports) > _MOST_ADAPTER_PORTS else "H"


def _link_cables(file: InputFile) -> tuple[list[Cable], dict[Hashable, set[int]]]:
    """The cables, whose ends have a kind only where a heading gives it, and each device's ports, joined or not."""
    cables: list[Cable] = []
    ports: dict[Hashable, set[int]] = defaultdict(set)
    peers: dict[End, End] = {}
    kind = description = ""
    for number, line in file.lines():
        port = _NEAR.match(line)
        far = _FAR.fullmatch(line, port.end()) if port else None
        if port and (far or _NO_FAR.fullmatch(line, port.end())):
            by_line = port[2] is not None
            near = _link_end(kind, port[1] if by_line else None, port[3], port[4], port[2] if by_line else description)
            ports[near.device].add(near.port)
            if far:
                cable = Cable(near, _link_end("", *far.groups()), _link_rate(port[5]), number)
                ports[cable.far.device].add(cable.far.port)
                cables.append(cable)
                if peers.setdefault(near, cable.far) != cable.far:
                    problem = f"two devices have this description and the LID {port[3]}, so they cannot be told apart"
                    raise file.error(problem, "save the output of iblinkinfo --line, which has their GUIDs", number)
        elif heading := _HEADING.fullmatch(line):
            kind, description = _HEADING_KINDS[heading[1]], heading[2]
        else:
            _pass_over(file, number, line, "iblinkinfo", in_data=bool(ports or port))
    return cables, ports


def _link_end(kind: str, guid: str | None, lid: str, port: str, description: str) -> End:
    """Only --line gives the GUID of the far end. LIDs are all 0 until a subnet manager has run."""
    description = description.strip()
    return End(kind, int(guid, 16) if guid else (int(lid), description), int(port), description)


def _link_rate(text: str) -> float:
    speed = _SPEED.search(text)
    if not speed:
        return math.nan
    return named_rate(f"{speed[1]}x{'FDR10' if speed[3] else _GENERATIONS.get(speed[2], '')}")
