"""Gives a command its defaults, from TOPOMAP_* variables and `config.toml`, through click's `default_map`."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field

import click
from click.core import ParameterSource

from topomap.base.errors import TopomapError, notice, one_sentence, quoted
from topomap.cli.default_keys import KEYS, options_by_key, value_of
from topomap.system.config import ConfigEntry, ConfigFile, config_files, read_config, variable_entry

_PROBLEM = "topomap.defaults.problem"
_IN_FORCE = "topomap.defaults.in_force"
# It starts the user's own line, which must run whatever is wrong with topomap's settings.
_NEVER_REFUSING = "auto"


@dataclass
class Configuration:
    """`entries` come strongest first. What could not be used is in `faults`, or from a site's file in `site_faults`."""

    group: click.Context
    files: list[ConfigFile] = field(default_factory=config_files)
    entries: list[ConfigEntry] = field(default_factory=list)
    faults: list[TopomapError] = field(default_factory=list)
    site_faults: list[TopomapError] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.entries += filter(None, (variable_entry(key) for key, kind in KEYS.items() if kind.variable))
        for file in self.files:
            try:
                entries = read_config(file, self.command_names)
            except TopomapError as error:
                self._note(error, file)
                continue
            for entry in entries:
                if entry.key not in KEYS:
                    self._note(self._unknown(entry), file)
                elif any(
                    (other.file, other.table, other.key) == (file, entry.table, entry.key) for other in self.entries
                ):
                    self._note(entry.error(f"{entry.key} is set twice", "keep one of its two spellings"), file)
                else:
                    self.entries.append(entry)

    @property
    def command_names(self) -> list[str]:
        assert isinstance(self.group.command, click.Group)
        return self.group.command.list_commands(self.group)

    def options_of(self, name: str) -> dict[str, click.Option]:
        assert isinstance(self.group.command, click.Group)
        command = self.group.command.get_command(self.group, name)
        return options_by_key(command) if command else {}

    def entries_for(self, name: str, key: str) -> list[ConfigEntry]:
        if name not in KEYS[key].commands:
            return []
        return [entry for entry in self.entries if entry.key == key and entry.table in ("", name)]

    def values(self, name: str, key: str) -> Iterator[tuple[ConfigEntry, object]]:
        """The usable ones for this command, the strongest first. Those that are passed over on the way are faults."""
        for entry in self.entries_for(name, key):
            try:
                if option := self.options_of(name).get(key):
                    yield entry, value_of(entry, option, self.group)
            except TopomapError as error:
                self._note(error, entry.file)

    def position(self, entry: ConfigEntry) -> int:
        """Of its source: the variables, and then each file's tables and the rest of that file."""
        return 0 if entry.file is None else 2 * self.files.index(entry.file) + (1 if entry.table else 2)

    def _note(self, fault: TopomapError, file: ConfigFile | None) -> None:
        faults = self.site_faults if file and file.site else self.faults
        if str(fault) not in map(str, faults):
            faults.append(fault)

    def _unknown(self, entry: ConfigEntry) -> TopomapError:
        key = quoted(entry.key)
        if isinstance(entry.value, dict) and not entry.table:
            problem, names = f"there is no command {key} to name a table for", self.command_names
        elif entry.key.removeprefix("no-") in KEYS:
            return entry.error(f"there is no key {key}", f"write {entry.key.removeprefix('no-')} = false")
        # Looking through the commands imports them all, which a site's newer key must not cost every run.
        elif not (entry.file and entry.file.site) and any(entry.key in self.options_of(n) for n in self.command_names):
            return entry.error(f"{key} cannot have a default", f"remove it, and give --{entry.key} where it is wanted")
        else:
            problem, names = f"there is no key {key}", list(KEYS)
        close = difflib.get_close_matches(entry.key.lower(), names, n=1)
        return entry.error(
            problem, f"{quoted(close[0])} is the nearest" if close else f"choose from {', '.join(names)}"
        )


def set_defaults(group: click.Context, name: str, command: click.Command, args: list[str]) -> None:
    """Before the command `name` parses its `args`. Raises TopomapError for a fault that the user can mend."""
    options = {key: option for key, option in options_by_key(command).items() if key in KEYS}
    if not any(name in KEYS[key].commands for key in options):
        return
    typed = command.make_context(name, list(args), group, resilient_parsing=True)
    if _is_typed(command.get_help_option(typed), typed):
        return
    configuration = Configuration(group)
    chosen = _choose(configuration, name, typed) if configuration.entries else {}
    if name == _NEVER_REFUSING:
        group.meta[_PROBLEM] = next(map(one_sentence, configuration.faults), None)
    elif configuration.faults:
        raise configuration.faults[0]
    else:
        for fault in configuration.site_faults:
            notice(f"left out of the site's defaults: {one_sentence(fault)}")
    values = {key: value for key, (_, value) in chosen.items()}
    if "fabric" in values:
        values["fabric"] = _default_fabric(str(values["fabric"]), options["fabric"])
    group.default_map = {name: {options[key].name: value for key, value in values.items()}}
    group.meta[_IN_FORCE] = [entry for entry, _ in chosen.values()]


def defaults_problem() -> str | None:
    """For `auto`, which has been given the defaults that are sound: one sentence on what is wrong with the others."""
    problem: str | None = click.get_current_context().meta.get(_PROBLEM)
    return problem


def defaults_in_force(group: click.Context) -> str:
    """For an error that may be about an option which the user has not typed. Empty if there are none."""
    return "; ".join(f"{entry.key} ({entry.origin})" for entry in group.meta.get(_IN_FORCE, ()))


def _choose(configuration: Configuration, name: str, typed: click.Context) -> dict[str, tuple[ConfigEntry, object]]:
    from topomap.cli.yielding import TypedCommand

    given = {
        key: typed.params.get(option.name or "")
        for key, option in options_by_key(typed.command).items()
        if _is_typed(option, typed)
    }
    found = {key: first for key in KEYS if key not in given and (first := next(configuration.values(name, key), None))}
    defaults = {key: (value, configuration.position(entry)) for key, (entry, value) in found.items()}
    launchers = [(entry.value, configuration.position(entry)) for entry in configuration.entries_for(name, "launcher")]
    line = TypedCommand(name, given, typed.params, defaults, launchers)
    return {key: first for key, first in found.items() if not line.yields(key)}


def _is_typed(option: click.Option | None, typed: click.Context) -> bool:
    return option is not None and typed.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE


def _default_fabric(path: str, option: click.Option) -> object:
    """Whether it covers the job's hosts is known only later, so the value must show that it is a default."""
    from topomap.machine.fabrics.finding import NO_FABRIC, DefaultFabric

    option.type = click.UNPROCESSED  # any other type would turn it back into text
    return path if path == NO_FABRIC else DefaultFabric(path)
