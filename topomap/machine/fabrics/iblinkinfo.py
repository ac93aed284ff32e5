"""The output of `iblinkinfo`: a heading for each device and a line for each port, or with `--line` only the lines."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable

from topomap.base.input_file import InputFile
from topomap.machine.fabric import Fabric
from topomap.machine.fabrics import infiniband
from topomap.machine.fabrics.infiniband import Cable, End, named_rate

_TOOL = "iblinkinfo"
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
_KINDS = {"Switch": "S", "CA": "H", "Router": "R"}
_MOST_ADAPTER_PORTS = 2


def recognises(file: InputFile) -> bool:
    return any(map(_NEAR.match, infiniband.first_lines(file)))


def read(file: InputFile) -> Fabric:
    cables, ports = _listed(file)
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
    infiniband.check_both_ends(file, checked, _TOOL, excerpt_allowed=not headed)
    return infiniband.fabric_of(file, cables)


def _kind_by_ports(end: End, ports: set[int]) -> str:
    """Each port of an adapter has a GUID and a LID of its own, and the ports of a switch share theirs."""
    shared = len(ports) > 1 and end.device != (0, end.description)
    return "S" if shared or max(ports) > _MOST_ADAPTER_PORTS else "H"


def _listed(file: InputFile) -> tuple[list[Cable], dict[Hashable, set[int]]]:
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
            near = _end(kind, port[1] if by_line else None, port[3], port[4], port[2] if by_line else description)
            ports[near.device].add(near.port)
            if far:
                cable = Cable(near, _end("", *far.groups()), _rate(port[5]), number)
                ports[cable.far.device].add(cable.far.port)
                cables.append(cable)
                if peers.setdefault(near, cable.far) != cable.far:
                    problem = f"two devices have this description and the LID {port[3]}, so they cannot be told apart"
                    raise file.error(problem, "save the output of iblinkinfo --line, which has their GUIDs", number)
        elif heading := _HEADING.fullmatch(line):
            kind, description = _KINDS[heading[1]], heading[2]
        else:
            infiniband.pass_over(file, number, line, _TOOL, in_data=bool(ports or port))
    return cables, ports


def _end(kind: str, guid: str | None, lid: str, port: str, description: str) -> End:
    """Only --line gives the GUID of the far end. LIDs are all 0 until a subnet manager has run."""
    description = description.strip()
    return End(kind, int(guid, 16) if guid else (int(lid), description), int(port), description)


def _rate(text: str) -> float:
    speed = _SPEED.search(text)
    if not speed:
        return math.nan
    return named_rate(f"{speed[1]}x{'FDR10' if speed[3] else _GENERATIONS.get(speed[2], '')}")
