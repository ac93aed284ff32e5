"""A job's arguments, environment, signals and status are under `topomap auto` what they are without it."""

import os
import pty
import shlex
import signal
import subprocess
import sys
import time

import pytest
from support import commands
from support.auto import PARTNERS, AutoJob
from support.mpis import get_mpi

from topomap.system.launchers import LAUNCHERS
from topomap.system.launchers.line import LaunchLine
from topomap.trace.history.key import key_of


@pytest.fixture
def job(tmp_path):
    mpi = get_mpi("openmpi4")
    return AutoJob(tmp_path, [*mpi.command(2), mpi.compile(PARTNERS)], mpi)


def test_the_status_is_the_job_s_with_and_without_a_planner(job):
    for _ in range(2):
        job.run(env={"STATUS": 7}, status=7)


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 2", 2), ("kill -SEGV $$", 139)])
def test_a_line_without_mpi_keeps_its_status_and_gets_one_line(tmp_path, script, status):
    run = AutoJob(tmp_path, ["sh", "-c", script]).run(status=status)
    assert len(run.lines) == 1
    assert run.lines[0].startswith("The job ran unchanged: the job recorded nothing")


def test_the_status_survives_a_parent_that_ignores_its_children(tmp_path):
    ignoring = (
        "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.execv(sys.argv[1], sys.argv[1:])"
    )
    commands.run([sys.executable, "-c", ignoring, *AutoJob(tmp_path, ["sh", "-c", "exit 3"]).argv], status=3)


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- >&-"])
def test_the_status_survives_streams_that_take_nothing(tmp_path, redirection):
    argv = shlex.join(map(str, AutoJob(tmp_path, ["sh", "-c", "exit 3"]).argv))
    commands.run(["sh", "-c", f"{argv} {redirection}"], status=3)


def test_only_topomap_s_own_variables_are_added_also_in_the_c_locale(tmp_path):
    bare = ["env", "-i", f"PATH={os.environ['PATH']}", "LANG=C", "ODD=a b\tü"]
    plain = commands.run([*bare, "printenv"]).stdout.splitlines()
    given = commands.run([*bare, *AutoJob(tmp_path, ["printenv"]).argv]).stdout.splitlines()
    assert [line for line in given if not line.startswith(("TOPOMAP_", "LD_PRELOAD="))] == plain


def test_a_launcher_s_name_among_another_program_s_arguments_is_left_alone(tmp_path):
    line = ["printf", "%s|", "--with", "mpirun", "-n", "2", "--", "--history", ""]
    assert AutoJob(tmp_path, line, get_mpi("openmpi4")).run().result.stdout == commands.run(line).stdout


def test_a_container_gets_no_preload(tmp_path):
    (tmp_path / "apptainer").write_text('#!/bin/sh\necho "preload:$LD_PRELOAD"\n')
    (tmp_path / "apptainer").chmod(0o755)
    run = AutoJob(tmp_path, ["./apptainer", "exec", "image.sif", "./app"]).run()
    assert run.result.stdout == "preload:\n"
    assert "inside the container" in run.said


@pytest.mark.parametrize("submitter", ["sbatch", "qsub", "flux batch"])
def test_a_queued_job_inherits_nothing(tmp_path, submitter):
    program = tmp_path / submitter.split()[0]
    program.write_text("#!/bin/sh\nprintenv LD_PRELOAD TOPOMAP_TRACE TOPOMAP_ROLL_FOLDER; true\n")
    program.chmod(0o755)
    run = AutoJob(tmp_path, ["nice", *f"./{submitter} job.sh".split()]).run()
    assert run.result.stdout == ""
    assert "inside the job's script" in run.said


def test_a_line_may_begin_with_a_variable_and_a_script_may_lack_its_first_line(tmp_path):
    (tmp_path / "job").write_text('echo "$WORD $1"; exit 3\n')
    (tmp_path / "job").chmod(0o755)
    assert AutoJob(tmp_path, ["WORD=a b", "./job", "c"]).run(status=3).result.stdout == "a b c\n"
    assert AutoJob(tmp_path, ["./job", "c"]).run(status=3).result.stdout == " c\n"


def test_topomap_inside_auto_has_its_job_to_itself(tmp_path):
    inner = [*commands.TOPOMAP, "trace", "-o", "inner", "--", "printenv"]
    run = AutoJob(tmp_path, inner).run(status=None)
    assert "the line calls topomap itself" in run.lines[-1]
    given = run.result.stdout.splitlines()
    own = [line for line in given if line.startswith("TOPOMAP_") and line.partition("=")[0] not in os.environ]
    assert own == [f"TOPOMAP_TRACE={tmp_path / 'inner'}"]


def test_a_trace_that_the_user_has_asked_for_is_not_taken_away(job, tmp_path):
    prepare = shlex.join([*commands.TOPOMAP, "trace", "--print-env", "-o", "mine"])
    script = f'eval "$({prepare})" && exec "$@"'
    result = commands.run(["sh", "-c", script, "-", *job.argv], env=job.mpi.env, cwd=tmp_path)
    assert "use only one of `trace` and `auto`" in result.stderr
    assert "2 ranks" in commands.topomap("show", tmp_path / "mine").stdout


def test_signals_after_the_job_s_end_leave_its_status(tmp_path):
    """The job leaves a process behind, which keeps signalling from the moment that `auto` has collected the job."""
    signals = "while kill -USR1 $PPID && kill -TERM $PPID; do sleep 0.01; done"
    late = f"while kill -0 $$; do sleep 0.01; done; sleep 0.1; {signals}"
    run = AutoJob(tmp_path, ["sh", "-c", f"({late}) >&- 2>&- & exit 3"]).run(status=3)
    assert "recorded nothing" in run.said


def test_ctrl_c_reaches_the_job_once_and_ends_the_shell_s_loop(tmp_path):
    job = AutoJob(tmp_path, ["sh", "-c", "echo started >>log; exec sleep 60"])
    loop = f"for run in 1 2; do {shlex.join(map(str, job.argv))}; done"
    terminal, side = pty.openpty()
    streams = {"stdin": side, "stdout": side, "stderr": side}
    with subprocess.Popen(["setsid", "--ctty", "bash", "-c", loop], cwd=tmp_path, **streams) as shell:
        try:
            while not (tmp_path / "log").exists() and shell.poll() is None:
                time.sleep(0.05)
            time.sleep(0.5)
            os.write(terminal, b"\x03")
            assert shell.wait(30) == -signal.SIGINT
        finally:
            os.close(terminal)
            os.close(side)
    assert (tmp_path / "log").read_text() == "started\n"


def test_a_job_at_its_time_limit_is_learned_from(job):
    job.line = [*job.mpi.command(4), job.line[-1]]
    variables = os.environ | job.mpi.env | {"WAIT_FOR": str(int(signal.SIGUSR2))}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, job.argv)), env=variables, text=True, start_new_session=True, **pipes) as auto:
        auto.stdout.readline()
        os.killpg(auto.pid, signal.SIGTERM)
        assert "Traced 4 ranks" in auto.communicate(timeout=60)[1]
    assert job.traffic().pairs.bytes.sum() > 0


@pytest.mark.parametrize(
    ("launcher", "option"),
    [("slurm", "--task-prolog"), ("openmpi4", "--launch-agent"), ("mpich", "-launcher-exec"), ("mpich", "-wdir")],
)
def test_a_path_that_an_option_takes_is_not_the_program(launcher, option):
    options, program = LAUNCHERS[launcher]().parse([option, sys.executable, "-n", "4", "./app", "x"])
    assert (LaunchLine(options=tuple(options)).ranks, program) == (4, ("./app", "x"))


def test_a_folder_with_a_program_s_name_is_no_part_of_the_job_s_key():
    commands.require("srun")
    assert key_of(["srun", "--chdir", "test", "-n", "4", "hostname"]) == key_of(["srun", "hostname"])


def test_a_line_that_cannot_start_is_bad_input_and_leaves_no_run(tmp_path):
    job = AutoJob(tmp_path, ["no-such-launcher"])
    assert "cannot start 'no-such-launcher'" in commands.run(job.argv, status=2).stderr
    assert not [path for path in job.history.rglob("*") if path.is_file()]


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGALRM])
def test_a_warning_signal_reaches_the_ranks_and_the_job_goes_on(job, number):
    job.run()
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    variables = os.environ | job.mpi.env | {"WAIT_FOR": str(int(number))}
    with subprocess.Popen(list(map(str, job.argv)), env=variables, text=True, **pipes) as process:
        try:
            assert process.stdout.readline().startswith("wrong 0")
            process.send_signal(number)
            out, err = process.communicate(timeout=60)
        finally:
            process.terminate()
    assert (process.returncode, out) == (0, f"caught {int(number)}\n"), err


@pytest.mark.parametrize(
    ("launcher", "options", "flag"),
    [
        ("slurm", "-n4 -l", "-l"),
        ("slurm", "--label --mpi=pmix", "--label"),
        ("slurm", "-o out.%3t", "-o"),
        ("slurm", "-eerr.%t", "-eerr.%t"),
        ("slurm", "--input=2", "--input"),
        ("slurm", "-o out.%j --input=0 --licenses=a -n 4 --exclusive", ""),
        ("openmpi4", "--output-filename logs", "--output-filename"),
        ("openmpi5", "--stdin 3", "--stdin"),
        ("openmpi5", "--stdin none -n 4 --oversubscribe", ""),
        ("mpich", "-outfile-pattern out.%r", "-outfile-pattern"),
        ("mpich", "-outfile-pattern out -launcher ssh", ""),
        ("intelmpi", "-l", "-l"),
        ("flux", "--output=out.{{task.id}}", "--output"),
        ("cray", "--label", "--label"),
    ],
)
def test_options_that_name_streams_by_rank_are_found(launcher, options, flag):
    parsed, _ = LAUNCHERS[launcher]().parse(options.split())
    assert LaunchLine(launcher=LAUNCHERS[launcher](), options=tuple(parsed)).rank_stream_flag == flag
