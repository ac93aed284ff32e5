"""The output of `ibnetdiscover`: a record for each device, or with `--ports` a line for each port."""

import re
from collections.abc import Iterator

from topomap.base.input_file import InputFile
from topomap.machine.fabric import Fabric
from topomap.machine.fabrics import infiniband
from topomap.machine.fabrics.infiniband import Cable, End, named_rate

# Tabs may be gone altogether from text that was copied from a terminal.
_RECORD = re.compile(r'(?:Switch|Ca|Rt)\s*[0-9]+\s*"([SHR])-([0-9a-fA-F]+)"\s*(?:#\s*"([^"]*)")?')
_RECORD_PORT = re.compile(r'\[([0-9]{1,4})\][^"]*"([SHR])-([0-9a-fA-F]+)"\[([0-9]{1,4})\][^"]*(?:"([^"]*)")?(.*)')
_RECORD_OTHER = re.compile(r"#|(?:vendid|devid|sysimgguid|switchguid|caguid|rtguid)=|Non-Chassis|Chassis|Hostname:")
_PORT_END = r"(SW|CA|RT)\s+[0-9]+\s+([0-9]{1,4})\s+0x([0-9a-fA-F]+)"
_PORT = re.compile(_PORT_END + r"\s+(\S+\s+\S+)\s+")
_PORT_PEER = re.compile(rf"-\s+{_PORT_END}\s+\(\s*'([^']*)'\s+-\s+'([^']*)'\s*\)")
_KINDS = {"SW": "S", "CA": "H", "RT": "R"}

_TOOL = "ibnetdiscover"


def recognises(file: InputFile) -> bool:
    return any(_RECORD.match(text) or _PORT.match(text) for text in infiniband.first_lines(file))


def read(file: InputFile) -> Fabric:
    by_port = any(map(_PORT.match, infiniband.first_lines(file)))
    cables = list(_port_cables(file) if by_port else _record_cables(file))
    infiniband.check_both_ends(file, cables, _TOOL, excerpt_allowed=by_port)
    return infiniband.fabric_of(file, cables)


def _record_cables(file: InputFile) -> Iterator[Cable]:
    device = None
    for number, line in file.lines():
        if match := _RECORD.match(line):
            device = End(match[1], int(match[2], 16), 0, match[3] or "")
        elif device and (match := _RECORD_PORT.match(line)):
            far = End(match[2], int(match[3], 16), int(match[4]), match[5] or "")
            yield Cable(device._replace(port=int(match[1])), far, named_rate(match[6]), number)
        elif not _RECORD_OTHER.match(line):
            infiniband.pass_over(file, number, line, _TOOL, in_data=device is not None)


def _port_cables(file: InputFile) -> Iterator[Cable]:
    in_data = False
    for number, line in file.lines():
        port = _PORT.match(line)
        rest = line[port.end() :] if port else ""
        if port and (peer := _PORT_PEER.fullmatch(rest)):
            near = End(_KINDS[port[1]], int(port[3], 16), int(port[2]), peer[4])
            yield Cable(
                near, End(_KINDS[peer[1]], int(peer[3], 16), int(peer[2]), peer[5]), named_rate(port[4]), number
            )
        elif not (rest.startswith("'") and rest.endswith("'")) and not line.startswith("#"):
            infiniband.pass_over(file, number, line, _TOOL, in_data=in_data or bool(port))
        in_data |= bool(port)
