"""The output of `ibnetdiscover`: a record for each device, or with `--ports` a line for each port.

An adapter belongs to the host whose name begins its description, as in "n001 mlx5_0".
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from topomap.base.errors import notice, quoted
from topomap.base.text.file import InputFile
from topomap.base.units import counted
from topomap.machine.fabric import Fabric
from topomap.machine.fabrics.builder import FabricBuilder, Vertex, host, switch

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

_RATE = re.compile(r"\b([0-9]{1,2})x\s?([A-Z]DR(?:10)?)\b")
_RECORD = re.compile(r'(?:Switch|Ca|Rt)\s+[0-9]+\s+"([SHR])-([0-9a-fA-F]+)"\s*(?:#\s*"([^"]*)")?')
_RECORD_PORT = re.compile(r'\[([0-9]{1,4})\][^"]*"([SHR])-([0-9a-fA-F]+)"\[([0-9]{1,4})\][^"]*(?:"([^"]*)")?(.*)')
_RECORD_OTHER = re.compile(r"#|(?:vendid|devid|sysimgguid|switchguid|caguid|rtguid)=|Non-Chassis|Chassis|Hostname:")
_PORT_END = r"(SW|CA|RT)\s+[0-9]+\s+([0-9]{1,4})\s+0x([0-9a-fA-F]+)"
_PORT = re.compile(_PORT_END + r"\s+(\S+\s+\S+)\s+")
_PORT_PEER = re.compile(rf"-\s+{_PORT_END}\s+\(\s*'([^']*)'\s+-\s+'([^']*)'\s*\)")
_KINDS = {"SW": "S", "CA": "H", "RT": "R"}

_SWITCH_NAME = re.compile(r"MF[0-9]+;([^:]+):.*")
_IN_SWITCH = "aggregation node"
_NO_HOST = re.compile(
    r"(?:MT[0-9]+|localhost(?:\.\S*)?|ubuntu|mellanox|nvidia|quantum|qlogic|intel|hca-[0-9]+)(?:\s|$)", re.IGNORECASE
)
_HINT = "save the whole output of ibnetdiscover again"


class _End(NamedTuple):
    """`kind` is S for a switch, H for an adapter and R for a router."""

    kind: str
    guid: int
    port: int
    description: str


class _Cable(NamedTuple):
    near: _End
    far: _End
    rate: str
    line: int


def recognises(file: InputFile) -> bool:
    return any(_RECORD.match(text) or _PORT.match(text) for _, text in file.head(20))


def read(file: InputFile) -> Fabric:
    by_port = any(_PORT.match(text) for _, text in file.head(20))
    cables = list(_port_cables(file) if by_port else _record_cables(file))
    _check_both_ends(file, cables, excerpt_allowed=by_port)
    descriptions = {end.guid: end.description for cable in cables for end in cable[:2] if end.description}
    builder, done, nameless = FabricBuilder(), set(), set()
    with file.located():
        for cable in cables:
            ends = frozenset(end[:3] for end in (cable.near, cable.far))
            near, far = (_vertex(end, descriptions.get(end.guid, "")) for end in (cable.near, cable.far))
            if near and far and ends not in done:
                builder.link(near, far, _rate_bytes_per_s(cable.rate))
            done.add(ends)
            nameless |= {end.guid for end, vertex in ((cable.near, near), (cable.far, far)) if not vertex}
        fabric = builder.fabric()
    texts = (descriptions.get(guid, "") for guid in sorted(nameless))
    if left_out := [text for text in texts if _IN_SWITCH not in text.lower()]:
        notice(f"{file}: left out {counted(len(left_out), 'adapter')} of no named host, such as {quoted(left_out[0])}")
    return fabric


def _record_cables(file: InputFile) -> Iterator[_Cable]:
    device = None
    for number, line in file.lines():
        if match := _RECORD.match(line):
            device = _End(match[1], int(match[2], 16), 0, match[3] or "")
        elif device and (match := _RECORD_PORT.match(line)):
            far = _End(match[2], int(match[3], 16), int(match[4]), match[5] or "")
            yield _Cable(device._replace(port=int(match[1])), far, match[6], number)
        elif not _RECORD_OTHER.match(line):
            _pass_over(file, number, line, in_data=device is not None)


def _port_cables(file: InputFile) -> Iterator[_Cable]:
    in_data = False
    for number, line in file.lines():
        port = _PORT.match(line)
        rest = line[port.end() :] if port else ""
        if port and (peer := _PORT_PEER.fullmatch(rest)):
            near = _End(_KINDS[port[1]], int(port[3], 16), int(port[2]), peer[4])
            yield _Cable(near, _End(_KINDS[peer[1]], int(peer[3], 16), int(peer[2]), peer[5]), port[4], number)
        elif not (rest.startswith("'") and rest.endswith("'")) and not line.startswith("#"):
            _pass_over(file, number, line, in_data=in_data or bool(port))
        in_data |= bool(port)


def _pass_over(file: InputFile, number: int, line: str, *, in_data: bool) -> None:
    """Allows a title or prompt above the data, and the tool's own warnings anywhere."""
    if in_data and not line.startswith(("ibwarn:", "src/")):
        raise file.error(f"{quoted(line)} is cut short, or is not from ibnetdiscover", _HINT, number)


def _check_both_ends(file: InputFile, cables: list[_Cable], *, excerpt_allowed: bool) -> None:
    """Each cable is listed from both its ends. Lines of ports stand alone, so people pick some out with grep."""
    listed = {cable.near[:3] for cable in cables}
    lone = next((cable for cable in cables if cable.far[:3] not in listed), None)
    if lone is None:
        return
    problem = "this cable is listed from one end only, so the file is cut short or is an excerpt"
    if not excerpt_allowed:
        raise file.error(problem, _HINT, lone.line)
    notice(f"{file}, line {lone.line}: {problem}; the network may be incomplete")


def _vertex(end: _End, description: str) -> Vertex | None:
    if end.kind != "H":
        managed = _SWITCH_NAME.fullmatch(description)
        return switch(managed[1] if managed else description or f"{end.guid:#018x}", end.guid)
    words = description.split()
    if not words or _NO_HOST.match(description.strip()) or _IN_SWITCH in description.lower():
        return None
    return host(words[0])


def _rate_bytes_per_s(text: str) -> float:
    match = _RATE.search(text)
    return int(match[1]) * _LANE_GBIT_PER_S.get(match[2], math.nan) * 1e9 / 8 if match else math.nan
