"""What a release promises: its stored formats, commands, Python API and C API.

After adding to any of them, run `python -m support.released` in tests/ to rewrite docs/schemas and the record of the
interface. It only ever adds to that record.
"""

import inspect
import json
import re

import msgspec

import topomap
from support.commands import ROOT
from topomap.cli.main import cli
from topomap.launch.folder import Record
from topomap.machine.cluster import CLUSTER_FORMAT
from topomap.machine.probed import NETWORK_PROBE_FORMAT, NODE_PROBE_FORMAT
from topomap.place.plan import PLAN_FORMAT
from topomap.trace.traffic import TRAFFIC_FORMAT

FORMATS = {
    stored.name: stored
    for stored in (TRAFFIC_FORMAT, CLUSTER_FORMAT, PLAN_FORMAT, NODE_PROBE_FORMAT, NETWORK_PROBE_FORMAT)
}
FROZEN = ROOT / "tests/frozen"
INTERFACE = FROZEN / "interface.txt"


def schema_path(name, version):
    return ROOT / f"docs/schemas/{name.replace(' ', '-')}-{version}.json"


def schemas():
    """Those of the current versions, by their place in the manual."""
    current = {schema_path(stored.name, stored.version): stored.schema() for stored in FORMATS.values()}
    return current | {schema_path("launch", Record.version): msgspec.json.schema(Record)}


def interface():
    """A line for each command's option and each choice of it, each public name and argument, and each C function."""
    lines = set(re.findall(r"(?m)^\w.*\btopomap_\w+\(.*\);$", (ROOT / "native/libtopomap/topomap.h").read_text()))
    for name in cli.list_commands(None):
        for option in cli.get_command(None, name).params:
            flags = [flag for flag in option.opts + option.secondary_opts if flag.startswith("-")]
            lines |= {f"topomap {name} {flag}" for flag in flags}
            lines |= {
                f"topomap {name} {flag} {choice}" for flag in flags for choice in getattr(option.type, "choices", ())
            }
    for name in topomap.__all__:
        lines |= set(_names(f"topomap.{name}", getattr(topomap, name)))
    return lines


def _names(path, thing):
    yield path
    if inspect.isroutine(thing):
        yield from (f"{path}({argument})" for argument in inspect.signature(thing).parameters if argument != "self")
    elif inspect.ismodule(thing) or (inspect.isclass(thing) and not issubclass(thing, Exception)):
        members = getattr(thing, "__all__", None) or [*vars(thing), *getattr(thing, "__dataclass_fields__", ())]
        for member in _promised(thing, members):
            value = getattr(thing, member, None)
            yield from _names(f"{path}.{member}", value if inspect.isroutine(value) else None)


def _promised(owner, members):
    """Of a class that has a row in the manual's table of values, only the members in that row are public."""
    manual = (ROOT / "docs/python.md").read_text()
    row = re.search(rf"(?m)^\| `{owner.__name__}` \|.*", manual)
    return [each for each in members if re.search(rf"[`.]{each}[`(]", row[0] if row else manual)]


if __name__ == "__main__":
    for path, schema in schemas().items():
        path.write_text(json.dumps(schema, indent=1) + "\n")
    recorded = set(INTERFACE.read_text().splitlines())
    INTERFACE.write_text("".join(f"{line}\n" for line in sorted(recorded | interface())))
