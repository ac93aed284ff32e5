"""Where defaults are kept: `config.toml` files and TOPOMAP_* variables. What they mean is the command line's matter."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from topomap.base.errors import TopomapError
from topomap.base.input_file import InputFile

CONFIG_VARIABLE = "TOPOMAP_CONFIG"
NO_CONFIG = "none"

_SITE_FOLDERS = (Path(sys.prefix, "etc"), Path("/etc"))
_FILE = "topomap/config.toml"
_SYNTAX_PLACE = re.compile(r" \(at (?:line ([0-9]+), column [0-9]+|end of document)\)$")
_SYNTAX_HINT = 'write lines such as fabric = "topology.conf" and ranks-per-node = 4, with text in quotes'
_HEADER = re.compile(r"""\[\s*["']?([\w-]+)""")


@dataclass(frozen=True)
class ConfigFile:
    """A user cannot mend a file of the `site`, which may also be written for a newer topomap."""

    path: Path
    site: bool = False


@dataclass(frozen=True)
class ConfigEntry:
    """A key as the option is spelled, with its value as TOML has it, or a variable's text if there is no `file`.

    `table` is the command that it is narrowed to, or empty.
    """

    key: str
    value: object
    table: str = ""
    file: ConfigFile | None = None
    line: int | None = None

    @property
    def origin(self) -> str:
        if self.file is None:
            return variable_of(self.key)
        return f"{self.file.path}, line {self.line}" if self.line else str(self.file.path)

    def error(self, problem: str, hint: str) -> TopomapError:
        return TopomapError(f"{self.origin}: {problem}", hint=hint)


def variable_of(key: str) -> str:
    return "TOPOMAP_" + key.upper().replace("-", "_")


def variable_entry(key: str) -> ConfigEntry | None:
    """A blank variable counts as unset."""
    text = os.environ.get(variable_of(key), "").strip()
    return ConfigEntry(key, text) if text else None


def config_places() -> list[ConfigFile]:
    """The files that would be read if they were there, the strongest first."""
    named = os.environ.get(CONFIG_VARIABLE, "")
    if named == NO_CONFIG:
        return []
    # The XDG specification has a relative path ignored. Without a home, the tilde stays and is relative too.
    homes = (os.environ.get("XDG_CONFIG_HOME", ""), os.path.expanduser("~/.config"))  # noqa: PTH111
    own = [Path(os.path.expanduser(named)).absolute()] if named else []  # noqa: PTH111
    own += [Path(home, _FILE) for home in homes if home.startswith("/")][:1]
    sites = [folder / _FILE for folder in _SITE_FOLDERS]
    return [ConfigFile(path, site=path in sites) for path in dict.fromkeys(own + sites)]


def config_files() -> list[ConfigFile]:
    """Those of `config_places` that exist, and the one that TOPOMAP_CONFIG names even if it does not."""
    named = bool(os.environ.get(CONFIG_VARIABLE))
    return [file for at, file in enumerate(config_places()) if (named and at == 0) or os.access(file.path, os.F_OK)]


def read_config(file: ConfigFile, commands: list[str]) -> list[ConfigEntry]:
    """The entries of the tables named for `commands`, and then the others. An underscore in a key is a dash."""
    source = InputFile(file.path)
    if not source.has_content:
        raise source.error("there is no such file", f"set {CONFIG_VARIABLE} to a config.toml, or unset it")
    # Unlike a table of data, a configuration may well be empty.
    if not source.data.strip(b"\0\t\n\r \xef\xbb\xbf\xfe\xff"):
        return []
    document = _parsed(source)
    tables = {name: document.pop(name) for name in commands if isinstance(document.get(name), dict)}
    return [
        ConfigEntry(key.replace("_", "-"), value, name, file, _line_of(source, name, key))
        for name, table in {**tables, "": document}.items()
        if isinstance(table, dict)
        for key, value in table.items()
    ]


def _parsed(source: InputFile) -> dict[str, object]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(source.text)
    except (ValueError, RecursionError) as error:
        place = _SYNTAX_PLACE.search(str(error))
        line = int(place[1]) if place and place[1] else None
        raise source.error(f"this is not valid TOML: {_SYNTAX_PLACE.sub('', str(error))}", _SYNTAX_HINT, line) from None


def _line_of(source: InputFile, table: str, key: str) -> int | None:
    """tomllib keeps no positions. None where the key does not begin a line."""
    inside = ""
    for number, text in source.lines():
        if header := _HEADER.match(text):
            inside = header[1]
            if not table and inside == key:
                return number
        elif inside == table and re.match(rf"""["']?{re.escape(key)}["']?\s*[=.]""", text):
            return number
    return None
