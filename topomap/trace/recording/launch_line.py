"""The launch line that a trace keeps. A trace gets shared, so the values of variables on the line are left out."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

FILE = ".launch-line"

_NAME = r"[A-Za-z_]\w*"
_ONE_VARIABLE = re.compile(rf"((?:-[xe]|--[\w-]*env[\w-]*=)?{_NAME}=).*", re.DOTALL)
_LIST_OPTION = re.compile(r"--export(=.*)?|mca_base_env_list", re.DOTALL)
_IN_LIST = re.compile(rf"""(?<![^,;=])({_NAME}=)(?:"[^"]*"|'[^']*'|[^,;])*""")
_SCRIPT_OPTION = re.compile(r"-[a-z]*c")
_IN_SCRIPT = re.compile(rf"""(?<![\w:-])({_NAME}=)(?:"(?:\\.|[^"\\])*"|'[^']*'|\$\([^)]*\)|\\.|[^\s;&|])*""")
_NAME_THEN_VALUE = ("-genv", "-env", "--genv", "--env", "-setenv", "--setenv")


def is_script(words: Sequence[str], position: int) -> bool:
    """As after `sh -c`."""
    return position > 0 and _SCRIPT_OPTION.fullmatch(words[position - 1]) is not None


def without_values(words: Sequence[str]) -> tuple[str, ...]:
    """As many words, with `NAME=` for `NAME=VALUE`, and an empty word for the value in `-genv NAME VALUE`."""
    return tuple(_without_value(words, position) for position in range(len(words)))


def write(folder: Path, words: Sequence[str]) -> None:
    if words:
        text = [word.encode(errors="replace").decode() for word in without_values(words)]
        (folder / FILE).write_text(json.dumps(text) + "\n")


def read(folder: Path) -> tuple[str, ...]:
    """Empty if there is none that can be read: the traffic is whole without it."""
    try:
        return msgspec.json.decode((folder / FILE).read_bytes(), type=tuple[str, ...])
    except (OSError, UnicodeError, msgspec.MsgspecError):
        return ()


def _without_value(words: Sequence[str], position: int) -> str:
    option, previous, word = ["", "", *words[max(position - 2, 0) : position + 1]][-3:]
    if option in _NAME_THEN_VALUE and re.fullmatch(_NAME, previous):
        return ""
    if is_script(words, position):
        return _IN_SCRIPT.sub(r"\1", word)
    if _LIST_OPTION.fullmatch(word) or ("=" not in previous and _LIST_OPTION.fullmatch(previous)):
        return _IN_LIST.sub(r"\1", word)
    match = _ONE_VARIABLE.fullmatch(word)
    return match[1] if match else word
