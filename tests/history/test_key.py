"""Which launch lines are the same job."""

import os
import shlex

import pytest

from topomap.base.errors import TopomapError
from topomap.trace.history.key import KEY_FOLDER, key_of

_BANNERS = {"mpirun": "mpirun (Open MPI) 4.1.4", "mpiexec": "HYDRA build details:\n    Version: 4.0.2"}


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """Launchers that only say their version, since a key starts no job."""
    names = [f"bin/{name}" for name in ("mpirun", "mpiexec", "srun", "jsrun", "lmp", "numactl", "python3", "time")]
    for name in [*names, "app", "other", "wrap.sh", "a/app", "b/app"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{_BANNERS.get(name[4:], '')}'\n")
        (tmp_path / name).chmod(0o755)
    for name in ("s.py", "a/s.py"):
        (tmp_path / name).write_text("print()")
    (tmp_path / "link").symlink_to("app")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.defpath}")


def key(line, name=None):
    return key_of(shlex.split(line), name)


SAME = {
    "./app in": [
        "mpirun -n 4 ./app in",
        "mpirun -np 8 --host a,b --mca btl tcp -x A=1 --oversubscribe ./app in",
        "mpiexec -genv A 1 -n 2 a/../app in",
        "srun -J lmp -o out-1.txt -n4 ./link in",
        "env A=1 time -o t.txt srun --export=ALL,B=2 env C=3 numactl -m 0 ./app in",
        "timeout 100 srun nice -n 5 taskset -c 0-3 ./app in",
        "jsrun -n 4 -a 1 ./app in",
        "mpirun -n 2 sh -c 'A=1 exec ./app in > out.$RANK'",
        "sh -c 'export A=1; mpirun -n 4 ./app in'",
    ],
    "lmp -in melt": [
        "srun --exclusive lmp -in melt",
        "srun -J env -p time --exclusive lmp -in melt",
        "mpirun -n 2 --oversubscribe lmp -in melt",
        "srun -n4 lmp -in melt",
        "srun bin/lmp -in melt",
    ],
    "python3 s.py 1": ["mpirun --oversubscribe python3 ./s.py 1", "srun -n 2 python3 a/../s.py 1"],
    "./wrap.sh A=1 ./app": ["srun ./wrap.sh A=2 ./link"],
    "mpirun -n 1 ./app : -n 3 ./other x": ["mpirun --host a -n 1 ./link : --host b -n 3 -x A=1 ./other x"],
}


@pytest.mark.parametrize(("line", "other"), [(line, other) for line, others in SAME.items() for other in others])
def test_how_a_program_is_launched_is_no_part_of_the_key(line, other):
    assert key(other).folder == key(line).folder


def test_other_programs_and_arguments_are_other_jobs():
    lines = [
        *SAME,
        *("./app", "./app other", "./app 'in '", "./app i n", "./app 'i n'", "./other in", "a/app in", "b/app in"),
        *("srun ./app n=1", "srun ./app n=2", "srun --exclusive lmp -in crack", "python3 a/s.py 1", "python3 s.py 2"),
        *("mpirun -n 2 ./app : -n 2 ./other x", "mpirun -n 1 ./app : -n 3 ./other y", "./wrap.sh ./other"),
        *("srun sh -c './app < a'", "srun sh -c './app < b'", "sh -c 'cd a && srun ./app'", "sh -c 'cd b; srun ./app'"),
        *(
            "srun --multi-prog a.conf",
            "srun --multi-prog b.conf",
            "./wrap.sh a mpirun ./app",
            "./wrap.sh b mpirun ./app",
        ),
        *("srun /absent/app", "srun --exclusive absent -in a", "srun --exclusive absent -in b", 'sh -c "it\'s"'),
    ]
    by_folder = {key(line).folder: line for line in lines}
    assert list(by_folder.values()) == lines


def test_one_spelling_in_two_folders_is_two_jobs(monkeypatch):
    here = key("srun ./app"), key("srun python3 s.py"), key("srun lmp -in melt")
    monkeypatch.chdir("a")
    there = key("srun ./app"), key("srun python3 s.py"), key("srun lmp -in melt")
    assert [one == other for one, other in zip(here, there, strict=True)] == [False, False, True]


@pytest.mark.parametrize(
    "line",
    [
        "env TOKEN=hush srun ./app",
        "mpiexec -genv TOKEN hush ./app",
        "srun --export=ALL,TOKEN=hush --multi-prog conf",
        "srun ./wrap.sh --env TOKEN=hush image app",
        "sh -c 'TOKEN=$(echo hush) srun ./app'",
        "srun ./app password=hush",
    ],
)
def test_the_values_of_variables_are_not_kept(line):
    assert "hush" not in repr(key(line))


@pytest.mark.parametrize("name", ["../../x", "/etc/passwd", ".", "-rf", "a\nb", "é" * 999, "\udcff"], ids=ascii)
def test_a_name_is_text_and_replaces_program_and_arguments(name):
    assert KEY_FOLDER.fullmatch(key("./app 1", name).folder)
    assert key("./app 1", name).folder == key("srun ./other 2", name).folder != key("./app 1", name + "!").folder
    key("./app", name).name.encode()


def test_an_empty_name_is_refused():
    with pytest.raises(TopomapError, match="empty"):
        key("./app", " ")


def test_the_build_follows_the_content_of_programs_and_scripts(tmp_path):
    lines = ("srun ./app", "srun python3 s.py", "srun ./wrap.sh ./app")
    before = list(map(key, lines))
    os.utime("app", (0, 0))
    assert list(map(key, lines)) == before
    for name in ("app", "s.py"):
        (tmp_path / name).write_text("#!/bin/sh\n# changed")
    for old, new in zip(before, map(key, lines), strict=True):
        assert (new.folder == old.folder, new.build == old.build) == (True, False)
