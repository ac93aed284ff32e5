"""Commands, running them as a user's job or for their output, and what programs say about themselves."""

import contextlib
import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from topomap.base.errors import TopomapError, quoted

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
# A scheduler can be asked for any signal before the time limit, and programs take these as a call for a checkpoint.
_FORWARDED_TO_JOBS = (
    *_FORWARDED,
    *(signal.SIGALRM, signal.SIGVTALRM, signal.SIGURG, signal.SIGPWR),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)
_GRACE_S = 5
_LINGER_S = 1
_EXCERPT_END_LINES = 5
_FIRST_LINE_BYTES = 256
_LINKED = re.compile(r"^\s*(\S+) => (?:(/.*) \(0x|not found)", re.M)


@dataclass(frozen=True)
class Command:
    """A program with its arguments, and changes to its environment, in which None removes a variable."""

    argv: tuple[str, ...]
    variables: Mapping[str, str | None] = field(default_factory=dict)

    def then(self, *argv: str | Path) -> "Command":
        """The same command with more arguments."""
        return replace(self, argv=(*self.argv, *map(str, argv)))

    def with_variables(self, variables: Mapping[str, str | None]) -> "Command":
        return replace(self, variables={**self.variables, **variables})

    def environment(self) -> dict[str, str]:
        return {name: value for name, value in {**os.environ, **self.variables}.items() if value is not None}

    def __str__(self) -> str:
        """The line for a POSIX shell."""
        removed = [word for name, value in self.variables.items() if value is None for word in ("-u", name)]
        assigned = [f"{name}={value}" for name, value in self.variables.items() if value is not None]
        return shlex.join([*(["env", *removed, *assigned] if self.variables else []), *self.argv])


class Versioned:
    """A program or library. An unknown version is empty, and counts as recent."""

    version: tuple[int, ...]

    def older_than(self, *version: int) -> bool:
        return bool(self.version) and self.version < version


def version_numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]{1,9}", text)))


def linked_libraries(program: str) -> dict[str, str]:
    """The file of each shared library that the program needs, by its name. That of a missing one is empty."""
    path, ldd = shutil.which(program), shutil.which("ldd")
    return dict(_LINKED.findall(capture(Command((ldd, path)), timeout_s=60).stdout)) if path and ldd else {}


class JobEnd(NamedTuple):
    """`status` is as a shell gives it: 128 + N after signal N. `signals` are those that were sent to the job.

    `was_killed` tells a death by a signal from an exit with the same status.
    """

    status: int
    signals: tuple[int, ...]
    was_killed: bool = False

    def pass_on_interrupt(self) -> None:
        """A shell leaves its loop or script after Ctrl-C only if the command died of it, whatever the status."""
        if self.was_killed and self.status == 128 + signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)


def run_job(command: Command, *, stop_too: bool = False, is_last: bool = False, **streams: IO[Any]) -> JobEnd:
    """Runs with this process's signals, and its streams unless `stdin` or `stdout` is given.

    With `stop_too`, a signal that was passed on also takes effect in this process, once the job has ended. With
    `is_last`, this process ignores all later ones but Ctrl-C: they are meant for the job, and would replace its status.
    """
    with (
        _start(command, close_fds=False, **streams) as process,
        _forwarding_signals(process, _FORWARDED_TO_JOBS) as received,
    ):
        status = process.wait()
        for late in set(_FORWARDED_TO_JOBS) - {signal.SIGINT} if is_last else ():
            signal.signal(late, signal.SIG_IGN)
    for number in received if stop_too else ():
        signal.raise_signal(number)
    return JobEnd(status if status >= 0 else 128 - status, tuple(received), status < 0)


def capture(
    command: Command, *, timeout_s: float, complete: Callable[[str], bool] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs for its output. Standard input is withheld, because a launcher would eat what is meant for the job.

    A command that lingers although its output is `complete` is stopped, and counts as having succeeded.
    """
    pipe = subprocess.PIPE
    with _start(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, errors="replace") as process:
        try:
            with _forwarding_signals(process, _FORWARDED) as received:
                status, out, err = _outcome(process, timeout_s, complete)
        except subprocess.TimeoutExpired:
            raise TopomapError(
                f"{quoted(command.argv[0])} did not finish within {timeout_s:g} s",
                hint=f"see what it waits for by running it yourself: {command}",
            ) from None
        finally:
            _stop(process)
    for number in received:
        signal.raise_signal(number)
    return subprocess.CompletedProcess(command.argv, status, out, err)


def _outcome(
    process: subprocess.Popen[str], timeout_s: float, complete: Callable[[str], bool] | None
) -> tuple[int, str, str]:
    deadline = time.monotonic() + timeout_s
    was_complete = False
    while True:
        try:
            out, err = process.communicate(timeout=_LINGER_S if complete else timeout_s)
            return process.returncode, out, err
        except subprocess.TimeoutExpired as waiting:
            if complete is None or time.monotonic() > deadline:
                raise
            out, err = ((part or b"").decode(errors="replace") for part in (waiting.stdout, waiting.stderr))
            if was_complete:
                return 0, out, err
            was_complete = complete(out + err)


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """A signal that would end the process on the spot raises SystemExit instead, so that temporary files go."""

    def leave(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    with _handling([number for number in _FORWARDED if signal.getsignal(number) is signal.SIG_DFL], leave):
        yield


def prepare_for_jobs() -> None:
    """For the command line, so that a job gets the user's environment and the user gets the job's status."""
    # A parent may have left this ignored. The kernel then discards a child's status, which Python reads as 0.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # In the C locale Python exports LC_CTYPE as it starts, which would change how the job's programs treat text.
    with contextlib.suppress(OSError):
        given = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        os.environ.pop("LC_CTYPE", None)
        os.environ.update(entry.partition("=")[::2] for entry in given if entry.startswith("LC_CTYPE="))


def excerpt(output: str) -> str:
    """A failed program's output, indented to stand in a message, without Open MPI's rules of dashes.

    Launchers print the cause first and then pages of general advice, and other programs end with it, so both ends stay.
    """
    lines = [line for line in output.splitlines() if line.strip(" -=")]
    if len(lines) > 2 * _EXCERPT_END_LINES + 1:
        lines[_EXCERPT_END_LINES:-_EXCERPT_END_LINES] = ["..."]
    return "".join(f"\n  {line}" for line in lines)


def _start(command: Command, **options: Any) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(command.argv, env=command.environment(), **options)
    except OSError as error:
        if error.errno == errno.ENOEXEC and (script := _script_without_interpreter(command.argv[0])):
            return _start(replace(command, argv=("/bin/sh", script, *command.argv[1:])), **options)
        raise TopomapError(
            f"cannot start {quoted(command.argv[0])}: {error.strerror}",
            hint="check the spelling and PATH, and load the module that provides it",
        ) from error


def _script_without_interpreter(program: str) -> str | None:
    """The path of a text file without a `#!` line, which a shell would run as a script."""
    with contextlib.suppress(OSError), Path(path := shutil.which(program) or program).open("rb") as stream:
        return None if b"\0" in stream.readline(_FIRST_LINE_BYTES) else path
    return None


def _stop(process: subprocess.Popen[str]) -> None:
    process.terminate()
    try:
        process.wait(_GRACE_S)
    except subprocess.TimeoutExpired:
        process.kill()


@contextlib.contextmanager
def _forwarding_signals(process: subprocess.Popen[str], numbers: Sequence[int]) -> Iterator[list[int]]:
    """Yields the list of signals that arrive. One that is ignored, as under nohup, stays ignored."""
    received: list[int] = []

    def forward(number: int, _frame: object) -> None:
        received.append(number)
        # The terminal has already sent Ctrl-C to the launcher, and launchers take a second one as "kill at once".
        if number not in _FROM_KEYBOARD or not _in_foreground():
            process.send_signal(number)

    with _handling([n for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)], forward):
        yield received


@contextlib.contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Python lets only the main thread handle signals."""
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            if signal.getsignal(number) is handler:
                signal.signal(number, earlier)


def _in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
