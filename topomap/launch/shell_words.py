"""A line of settings as a shell would split it, and the variables that its words refer to. Nothing is ever run."""

import os
import re
from collections.abc import Mapping

from topomap.base.errors import TopomapError, quoted

# Between two of these, which no text file holds, a word keeps a reference until it is expanded.
_MARK = "\0"
_REFERENCE = re.compile(r"\0(\w+)(?::-([^\0]*))?\0")
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
# The usual way to extend a path without leaving an empty entry in it, which `expanded` never does.
_GUARDED_PATH = re.compile(rf"\$\{{({_NAME}):?\+(?P<guarded>:\$\1|:\$\{{\1\}}|\$\1:|\$\{{\1\}}:)\}}")
_DOLLAR = re.compile(rf"\$(?:({_NAME})|\{{({_NAME}(?::-[^${{}}`'\"\\~]*)?)\}})")
_HOME = re.compile(r"~[\w.-]*(?=[/:\s;]|$)")
# Some libraries' lists have semicolons, so one that is followed by more of a value does not end the statement.
_END = re.compile(rf";(?=\s|$|#|(?:export|setenv|unset)\s|{_NAME}=)")
_OWN_TO_A_RANK = re.compile(r"HOST(NAME)?|SLURMD_NODENAME|SLURM_(PROC|LOCAL|NODE)ID|(\w+_)?(LOCAL)?RANK(ID)?")
_QUOTE_IT = "put the value in single quotes if it is plain text"


def statements(line: str) -> list[list[str]]:
    """The words of each statement, without quotes and comments. Each is to be passed to `expanded`."""
    found: list[list[str]] = [[]]
    word: str | None = None
    quote, at = "", 0
    line += " "
    while at < len(line):
        character = line[at]
        if not quote and (character.isspace() or _END.match(line, at)):
            found[-1] += [] if word is None else [word]
            found += [[]] * (character == ";")
            word, at = None, at + 1
        elif word is None and character == "#":
            break
        elif character == quote or (not quote and character in "'\""):
            word, quote, at = word or "", "" if quote else character, at + 1
        else:
            text, at = _piece(line, at, quote)
            word = (word or "") + text
    if quote:
        raise TopomapError(f"{quoted(line.strip())} is not a setting", hint=f"close its {quote} on the same line")
    return [words for words in found if words]


def _piece(line: str, at: int, quote: str) -> tuple[str, int]:
    """The next part of a word, and where the one after it begins."""
    character, following = line[at], line[at + 1 : at + 2]
    if quote == "'":
        return character, at + 1
    if character == "\\" and (not quote or following in '$`"\\'):
        return following, at + 2
    if character == "`" or line.startswith("$(", at):
        raise TopomapError(
            f"{quoted(line[at:].strip())} is a command, and topomap runs nothing from a file of settings",
            hint="write its result here, or export that in your job script and refer to it as $NAME",
        )
    if character == "$" and not (following.isspace() or following == quote):
        return _reference(line, at)
    if not quote and character in "|&<>()\u2018\u2019\u201c\u201d":
        raise TopomapError(
            f"{quoted(line.strip())} is not a setting, because of its {character}",
            hint=f"write NAME=VALUE with straight quotes, and {_QUOTE_IT}",
        )
    if not quote and line[at - 1] in "=: \t" and (home := _HOME.match(line, at)):
        return os.path.expanduser(home[0]), home.end()  # noqa: PTH111 - like a shell, it leaves an unknown user alone
    return character, at + 1


def _reference(line: str, at: int) -> tuple[str, int]:
    if match := _GUARDED_PATH.match(line, at):
        mark = f"{_MARK}{match[1]}{_MARK}"
        return f":{mark}" if match["guarded"].startswith(":") else f"{mark}:", match.end()
    if match := _DOLLAR.match(line, at):
        return f"{_MARK}{match[1] or match[2]}{_MARK}", match.end()
    raise TopomapError(
        f"topomap cannot expand {quoted(line[at:].strip())}",
        hint=f"it knows $NAME, ${{NAME}} and ${{NAME:-default}}; {_QUOTE_IT}",
    )


def reference_to(name: str) -> str:
    """The word that `$name` gives."""
    return f"{_MARK}{name}{_MARK}"


def expanded(word: str, known: Mapping[str, str], assigned: str) -> str:
    """A path may extend the variable that is being `assigned` even if that is not set, and gets no empty entry."""
    word = word.replace(f"{_MARK}{assigned}:-{_MARK}", own := reference_to(assigned))
    if not known.get(assigned):
        word = word.replace(f":{own}", "").replace(f"{own}:", "")

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if _OWN_TO_A_RANK.fullmatch(name):
            raise TopomapError(
                f"${name} differs between ranks or hosts, and all ranks get the same settings",
                hint="set this in a script that starts the program, and give that script to `topomap run`",
            )
        if default is None and name not in known:
            raise TopomapError(
                f"${name} is not set", hint=f"export it before `topomap run` or set it on an earlier line; {_QUOTE_IT}"
            )
        return known.get(name) or default or ""

    return _REFERENCE.sub(value, word)
