"""Slurm's topology.conf, and what `scontrol show topology` prints. LinkSpeed has no unit, and is ignored."""

import re
from collections.abc import Iterator

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.machine.fabric import Fabric
from topomap.machine.fabrics.builder import FabricBuilder, Unit, add_blocks, add_rings, add_tree
from topomap.text.rows import is_prompt

_OPENING = re.compile(r"(?:switchname|blockname|ringname|blocksizes)\s*=|include\s+\S+$", re.IGNORECASE)
_SETTING = re.compile(r'\s*(\w+)\s*=\s*(?!\w+\s*=)("[^"]*"|(?:,\s+(?!\w+\s*=)|[^\s"])*)|\s*(\w+)\s*=')
_SIZES = re.compile(r"[0-9]{1,9}(?:,\s*[0-9]{1,9})*")
_SHAPES = ("switchname", "blockname", "ringname")
_IGNORED = ("linkspeed", "level", "blockindex", "blocksize", "aggregatedblock", "ringindex", "size")
_KEYS = frozenset([*_SHAPES, "nodes", "switches", "blocksizes", *_IGNORED])
_HINT = "write lines such as SwitchName=leaf0 Nodes=n[01-16] and SwitchName=top Switches=leaf[0-3]"


def recognises(file: InputFile) -> bool:
    return any(_OPENING.match(text) for _, text in file.head(5))


def read(file: InputFile) -> Fabric:
    units: dict[str, list[Unit]] = {shape: [] for shape in _SHAPES}
    sizes: list[int] = []
    for line, text in _joined_lines(file):
        settings = _settings(file, line, text)
        shapes = [shape for shape in _SHAPES if settings.get(shape)]
        if "blocksizes" in settings:
            if not _SIZES.fullmatch(settings["blocksizes"]):
                raise file.error(f"{quoted(settings['blocksizes'])} is not a list of sizes", "write it like 4,16", line)
            sizes = [int(size) for size in settings["blocksizes"].split(",")]
        elif len(shapes) != 1 and "aggregatedblock" not in settings:
            raise file.error("this line does not name one switch, block or ring", _HINT, line)
        for shape in shapes:
            # Above the leaves, scontrol lists every node below a switch as well as its switches.
            nodes = settings.get("nodes", "") if settings.get("level", "0") == "0" else ""
            units[shape].append(Unit(settings[shape], nodes, settings.get("switches", ""), line))
    if sum(map(bool, units.values())) > 1:
        raise file.error("this mixes switches, blocks and rings", "keep the lines of the cluster's TopologyPlugin")
    builder = FabricBuilder(file)
    add_tree(builder, units["switchname"])
    add_blocks(builder, units["blockname"], sizes)
    add_rings(builder, units["ringname"])
    return builder.fabric()


def _joined_lines(file: InputFile) -> Iterator[tuple[int, str]]:
    """Lines without comments, each joined to the next if it ends in a backslash."""
    parts: list[str] = []
    first = 0
    for number, line in file.lines():
        text = "" if is_prompt(line) else line.partition("#")[0].rstrip()
        first = first if parts else number
        parts.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if joined := " ".join(parts).strip():
                yield first, joined
            parts = []
    if parts:
        raise file.error("the last line ends in a backslash", "check that the file is not cut short", first)


def _settings(file: InputFile, line: int, text: str) -> dict[str, str]:
    if text.lower().split()[0] == "include":
        raise file.error("Include is not followed", "save the output of `scontrol show topology` instead", line)
    settings: dict[str, str] = {}
    position = 0
    while position < len(text):
        match = _SETTING.match(text, position)
        key = (match[1] or match[3]).lower() if match else ""
        if not match or key not in _KEYS or key in settings:
            raise file.error(f"cannot read {quoted(text[position:].strip())}", _HINT, line)
        value = (match[2] or "").strip('"')
        settings[key] = "" if value == "(null)" else value
        position = match.end()
    return settings
