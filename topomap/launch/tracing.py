"""Runs a job with the tracer preloaded into its ranks."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from topomap.base.errors import TopomapError, quoted
from topomap.base.files import StrPath
from topomap.system.launchers.detect import recognise
from topomap.system.launchers.line import has_container, is_script, without_values
from topomap.system.mpi.settings import tuning_settings
from topomap.system.preload import PRELOAD, interposer_path, preloaded
from topomap.system.process import Command, run_job
from topomap.trace.recording import folder as trace_folder
from topomap.trace.traffic import Traffic

_FULL_DISK_BYTES = 1 << 20

# A job that ended well has waited for its collectors. One that was killed has not.
_SETTLING_S = 0.5
_SETTLING_AFTER_FAILURE_S = 3


class Recording:
    """A trace folder that is ready for a job. `run` runs one; a job script takes `shell_lines` instead."""

    def __init__(
        self,
        path: StrPath,
        line: Sequence[str] = (),
        *,
        counts_only: bool = False,
        tcp: bool = False,
        force: bool = False,
        settings: Mapping[str, str] = {},
    ) -> None:
        """`line` is the user's own launch line, for the trace to keep, as it does the `settings` that topomap adds."""
        self.library = interposer_path()
        had = {**tuning_settings(line), **settings}
        self.claim = trace_folder.prepare(path, force=force, line=without_values(line), settings=had)
        self.folder = self.claim.folder
        # native/mpi/tracer/lifetime.c reads these. An earlier `--print-env` may have left a switch on in this shell.
        switches = {"TOPOMAP_TRACE_COUNTS_ONLY": counts_only, "TOPOMAP_TRACE_TCP": tcp}
        needed = {name: str(int(is_on)) for name, is_on in switches.items() if is_on or name in os.environ}
        self.variables = {"TOPOMAP_TRACE": str(self.folder)} | needed

    def shell_lines(self) -> list[str]:
        """What a job script needs, for `eval`."""
        folder = shlex.quote(str(self.folder))
        passed = " ".join(f"-x {name}" for name in (PRELOAD, *self.variables))
        return [
            f'export {PRELOAD}={shlex.quote(str(self.library))}"${{{PRELOAD}:+:${PRELOAD}}}"',
            *(f"export {name}={shlex.quote(value)}" for name, value in self.variables.items()),
            f"# Open MPI's mpirun passes them to other hosts only with: {passed}",
            _comment(f"A container needs: --bind {shlex.quote(str(self.library.parent))} --bind {folder}"),
            _comment(f"After the job: topomap trace --merge {folder}"),
        ]

    def run(self, command: Command) -> tuple[int, Traffic | TopomapError]:
        """Runs a launch line to its end. Returns its exit status, and its trace or the reason why there is none."""
        try:
            status = run_job(preloaded(command, self.variables)).status
        except TopomapError:
            trace_folder.abandon(self.claim)
            raise
        try:
            return status, self.finish(command.argv, status)
        except TopomapError as error:
            return status, error

    def finish(self, argv: Sequence[str], status: int) -> Traffic:
        """The trace of a job that has ended. Raises TopomapError, with the likely cause, if there is none."""
        try:
            trace_folder.wait_until_settled(self.folder, _SETTLING_AFTER_FAILURE_S if status else _SETTLING_S)
            self.claim.check()
            if trace_folder.has_node_files(self.folder):
                return trace_folder.merge(self.folder, self.claim)
            trace_folder.abandon(self.claim)
        finally:
            self.claim.lock.release()
        cause, hint = next(self._likely_causes(argv, status))
        older = "; the earlier trace is still there" if (self.folder / trace_folder.MERGED_FILE).exists() else ""
        raise TopomapError(f"the job recorded nothing, probably because {cause}{older}", hint=hint)

    def _likely_causes(self, argv: Sequence[str], status: int) -> Iterator[tuple[str, str]]:
        if self.folder.exists() and shutil.disk_usage(self.folder).free < _FULL_DISK_BYTES:
            yield f"the disk of {self.folder} is full", "choose another place with -o"
        if status:
            yield f"it ended with status {status} before MPI_Init returned", "check that it runs without topomap"
        if has_container(argv):
            yield (
                "its container hides the tracer or drops LD_PRELOAD",
                "`topomap trace --print-env -o DIR` shows the variables and binds to give the container",
            )
        if any(f"{PRELOAD}=" in word for position, word in enumerate(argv) if is_script(argv, position)):
            yield f"its script replaces {PRELOAD}", f"add to the list there, as in {PRELOAD}=${PRELOAD}:LIBRARY"
        for word in filter(_is_static_mpi_program, argv):
            yield f"MPI is linked statically into {quoted(word)}", "link it with the shared MPI library"
        if recognise(argv) is None:
            yield (
                f"{quoted(argv[0])} is no MPI launcher, and started no MPI program that kept LD_PRELOAD",
                "put `topomap trace` directly before mpirun, mpiexec or srun",
            )
        yield (
            "the program never called MPI_Init, has MPI in a namespace of dlmopen or inside another library, "
            "or its hosts cannot see the tracer or the trace folder",
            f"look for messages above; every host needs {self.library} and {self.folder} under those names",
        )


def _is_static_mpi_program(word: str) -> bool:
    """A program that holds an MPI library names its profiling entry, and needs no libmpi."""
    try:
        content = Path(shutil.which(word) or os.devnull).read_bytes()
    except (OSError, ValueError):
        return False
    return content.startswith(b"\x7fELF") and b"PMPI_Init" in content and not re.search(rb"libmpi\w*\.so", content)


def _comment(text: str) -> str:
    """A line break in a path must not end the comment."""
    return "# " + text.replace("\n", "\n# ")
