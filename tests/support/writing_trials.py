"""Runs each writer among a user's files on a small disk, undisturbed and then with kills and with the disk full.

`python -m support.writing_trials SEED FOLDER PROGRAM [WRITER...]`, in a mount namespace of its own, prints as JSON what
went wrong and how the runs ended. PROGRAM is lingering.c, built for the MPI on PATH.
"""

import atexit
import collections
import contextlib
import dataclasses
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

from support.killing import kill_before
from support.writers import OUT, WRITERS, Inputs, prepare_inputs
from topomap import TopomapError

CRASHED = 70
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
FOREIGN = ("notes.txt", ".hidden", "job.tmp", "hosts", "logs/slurm-1.out", "nodes/n0.xml", "nodes/mesh.node")


@dataclasses.dataclass
class Scene:
    """`mine` is what the user has, by path. `edits` is content that must survive, though perhaps under another name."""

    force: bool
    mine: dict[Path, object] = dataclasses.field(default_factory=dict)
    edits: list[bytes] = dataclasses.field(default_factory=list)

    def add(self, path, content=None, link=None):
        if os.path.lexists(path) or path.parent.is_file() or path.parent.is_symlink():
            return
        path.parent.mkdir(exist_ok=True)
        if link:
            path.symlink_to(link)
        else:
            path.write_bytes(content or f"mine at {path}\n".encode())
        self.mine[path] = state_of(path)


def state_of(path):
    return path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None


class Trials:
    def __init__(self, folder, program):
        self.problems, self.endings = [], collections.Counter()
        self.disk, self.saved, self.output = folder / "disk", folder / "saved", folder / "output"
        self.inputs = Inputs(folder / "inputs", program, (0, folder / "changes"))
        self.disk.mkdir()
        self.inputs.folder.mkdir()
        prepare_inputs(self.inputs.folder)
        size = f"size={512 * PAGE_BYTES},nr_inodes=200"
        subprocess.run(["mount", "-t", "tmpfs", "-o", size, "none", self.disk], check=True)
        os.chdir(self.disk)

    def run(self, action, kill_at=0):
        """In a process of its own. Returns its status, and the number of its changes to files."""
        log = self.inputs.kill[1]
        log.write_bytes(b"")
        if not (child := os.fork()):
            status = 0
            try:
                output = os.open(self.output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
                os.dup2(output, 1)
                os.dup2(output, 2)
                kill_before(kill_at, log)
                action(dataclasses.replace(self.inputs, kill=(kill_at, log)))
            except SystemExit as ending:
                status = ending.code or 0
            except BaseException as error:
                traceback.print_exc()
                status = 2 if isinstance(error, TopomapError) else CRASHED
            atexit._run_exitfuncs()
            os._exit(status)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), log.stat().st_size

    def set_scene(self, writer, number, generator):
        """The first scenes are sure to replace each earlier edition, and a file writer's next one meets a stranger."""
        self._restore(None)
        is_first = number < len(writer.earlier)
        scene = Scene(force=is_first or generator.random() < 0.7)
        scene.add(Path("beside.txt"))
        scene.add(Path("elsewhere/data"))
        start = generator.choice(["earlier"] * 4 + ["absent", "empty", "foreign"])
        start = "earlier" if is_first else "foreign" if number == 1 and not writer.names else start
        if start == "earlier":
            assert self.run(writer.earlier[number % len(writer.earlier)])[0] == 0, self.output.read_text()
            if writer.names:
                self._scatter(writer, scene, generator, collide=not is_first and generator.random() < 0.5)
            self._edit(writer, scene, generator, 0.5 if number else 1)
        elif start == "foreign" and writer.names:
            scene.add(OUT / generator.choice(writer.names + FOREIGN[:4]))
        elif start == "foreign":
            OUT.write_bytes(b"mine, in the place of the output\n")
            scene.edits.append(OUT.read_bytes())
        elif start == "empty":
            OUT.mkdir() if writer.names else OUT.touch()
        shutil.rmtree(self.saved, ignore_errors=True)
        shutil.copytree(self.disk, self.saved, symlinks=True)
        return scene

    def _edit(self, writer, scene, generator, chance):
        for file in (OUT / name for name in writer.editable):
            if file.is_file() and file not in scene.mine and generator.random() < chance:
                file.write_bytes(file.read_bytes() + b"# my own line\n")
                scene.edits.append(file.read_bytes())

    def _scatter(self, writer, scene, generator, collide):
        if collide:
            path = OUT / generator.choice(writer.names)
            # A file of topomap's that the user has overwritten is an edit, so here it only gives way to a link.
            if path.is_file():
                path.unlink()
                scene.add(path, link="../elsewhere/data")
            scene.add(path)
        for name in generator.sample(FOREIGN, 4):
            scene.add(OUT / name)
        scene.add(OUT / "input.npz", (self.inputs.folder / "ring.npz").read_bytes())
        scene.add(OUT / "link", link=generator.choice(["../elsewhere", "../elsewhere/data", "nowhere"]))

    def _restore(self, saved):
        for entry in Path().iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        if saved:
            shutil.copytree(saved, self.disk, symlinks=True, dirs_exist_ok=True)

    @contextlib.contextmanager
    def full_disk(self, left, of_inodes):
        """Leaves a few pages free, or as with a quota on files, a few inodes."""
        (filler := Path("filler")).mkdir()
        content = b"" if of_inodes else bytes(1024 * PAGE_BYTES)
        with contextlib.suppress(OSError):
            for number in itertools.count():
                (filler / str(number)).write_bytes(content)
        if content:
            os.truncate(filler / "0", (filler / "0").stat().st_size - left * PAGE_BYTES)
        else:
            for number in range(left):
                (filler / str(number)).unlink()
        yield
        shutil.rmtree(filler)

    def try_scene(self, name, number, generator):
        writer = WRITERS[name]
        scene = self.set_scene(writer, number, generator)
        earlier, place = writer.result(), f"{name}, scene {number}"

        def attempt(how, results, kill_at=0, disk=None):
            inode = OUT.stat().st_ino if OUT.is_dir() else None
            with disk or contextlib.nullcontext():
                status, changes = self.run(lambda inputs: writer.write(inputs, scene.force), kill_at)
            for draft in [*Path().glob(".*.tmp"), *OUT.glob(".*.tmp")]:  # as the manual allows
                shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
            found = [*losses(scene, inode), *["a crash"] * (status == CRASHED)]
            if results and writer.result() not in results[status != 0]:
                found.append(f"status {status} with the wrong output")
            self.problems += [f"{place}, {how}: {what}\n{self.output.read_text()[-600:]}" for what in found]
            return status, changes

        usual, changes = attempt("undisturbed", None)
        new = writer.result()
        if new != earlier and (usual or (earlier and writer.needs_force and not scene.force)):
            self.problems.append(f"{place}: the earlier output changed, with status {usual} and force {scene.force}")
        if usual and number < len(writer.earlier):
            self.problems.append(f"{place}: refused for no reason\n{self.output.read_text()[-600:]}")
        self.endings[name, "refused" if usual else "written"] += 1
        for fault in range(writer.faults if changes else 0):
            self._restore(self.saved)
            if (fault + number) % 3 == 1:
                room = (generator.choice([0, 1, 1, 2, 3, 5, 8]), generator.random() < 0.4)
                how, disk, kill_at = "full disk", self.full_disk(*(room if number or fault > 1 else (0, False))), 0
            else:
                how, disk, kill_at = "killed", None, generator.randint(1, changes)
            status, _ = attempt(f"{how} {kill_at}", ([new], [earlier, new]), kill_at, disk)
            self.endings[name, how] += status != usual
            if status != usual == 0 and scene.force and writer.faults > 3:
                again, _ = attempt(f"again after {how} {kill_at}", ([new], [new]))
                self.problems += [f"{place}: no way on after {how} {kill_at}\n{self.output.read_text()}"] * (again != 0)


def losses(scene, inode):
    yield from (f"{path} is lost" for path, state in scene.mine.items() if state_of(path) != state)
    visible = [file.read_bytes() for file in [*Path().glob("[!.]*"), *OUT.glob("[!.]*")] if file.is_file()]
    yield from ("the user's text is lost" for edit in scene.edits if edit not in visible)
    if inode and not (OUT.is_dir() and OUT.stat().st_ino == inode):
        yield "a shell in the folder has lost it"


def main(seed, folder, program, *names):
    trials = Trials(Path(folder), Path(program))
    for name in names or WRITERS:
        generator = random.Random(f"{seed} {name}")
        for number in range(WRITERS[name].scenes):
            trials.try_scene(name, number, generator)
    endings = [[*key, count] for key, count in trials.endings.items() if count]
    json.dump({"problems": trials.problems, "endings": endings}, sys.stdout, indent=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
