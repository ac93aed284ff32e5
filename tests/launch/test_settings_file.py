"""Files that people give to `run --settings`. What a script means is what bash makes of it."""

import os
import socket

import pytest
from support import commands
from support.mpis import get_mpi
from support.plans import A, plan_of

from topomap.base.errors import Notice, TopomapError
from topomap.launch.context import LaunchContext
from topomap.launch.folder import write_plan
from topomap.launch.options import LaunchOptions
from topomap.launch.settings_file import with_settings
from topomap.system.environment import Variable
from topomap.system.launchers.detect import assumed_launcher

SCRIPT = r"""#!/bin/bash
set -euo pipefail
export UCX_LOG_FILE=$HOME/ucx.log   # it's for debugging
prefix=/opt/ucx
export A_PATH="${prefix}/lib:$A_PATH" A_HOME=~/x:~/y A_TILDE="~/x"
A_LITERAL='$HOME `id` # not a comment'
A_HASH=#1 A_ESCAPED=a\ b\$c A_QUOTED="say \"\$x\" \n" A_DOLLAR="5$"
A_TAIL=${A_TAIL:+$A_TAIL:}/last; export A_TAIL
export A_NEW=/first${A_NEW:+:${A_NEW}}
declare -x A_DEFAULT="${A_UNSET:-8k}"
export UCX_TLS=rc,\
sm
A_BEFORE=1 # ends in \
A_AFTER=$A_PATH
unset A_GONE
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    for name, value in {"HOME": "/home/u", "A_PATH": "/old", "A_TAIL": "/t", "A_GONE": "1", "SLURM_LOCALID": 0}.items():
        monkeypatch.setenv(name, str(value))

    def variables(text, mpi="openmpi4"):
        (tmp_path / "settings").write_text(text)
        request = LaunchContext(assumed_launcher("openmpi4"), None, LaunchOptions(mpi=mpi))
        return with_settings(request, tmp_path / "settings").options.variables

    return variables


def applied(variables):
    environment = dict(os.environ)
    for variable in variables:
        inherited = environment.pop(variable.name, "") * (variable.action == "prepend")
        if variable.action != "unset":
            environment[variable.name] = variable.value + f":{inherited}" * bool(inherited)
    return {variable.name: environment.get(variable.name) for variable in variables}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_script_means_what_it_means_to_bash(read, ending):
    ours = applied(read(SCRIPT.replace("\n", ending)))
    listing = commands.run(["bash", "-ac", SCRIPT + "env -0"]).stdout
    theirs = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)
    assert len(ours) == 17
    assert ours == {name: theirs.get(name) for name in ours}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pml=ob1\nbtl_tcp_sndbuf=212992", {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl_tcp_sndbuf": "212992"}),
        (
            "# site\nbtl = ^openib,uct  # old\nmpi_leave_pinned =0",
            {"OMPI_MCA_btl": "^openib,uct", "OMPI_MCA_mpi_leave_pinned": "0"},
        ),
        ("--mca pml ucx -x UCX_TLS=rc \\\n  -x HOME", {"OMPI_MCA_pml": "ucx", "UCX_TLS": "rc", "HOME": "/home/u"}),
        ("-genv FI_PROVIDER verbs -env A=1", {"FI_PROVIDER": "verbs", "A": "1"}),
        ("; ucx.conf\nUCX_NET_DEVICES\xa0= mlx5_*:1", {"UCX_NET_DEVICES": "mlx5_*:1"}),
        ('setenv A "$HOME/a b"\nsetenv B\nunsetenv A_GONE', {"A": "/home/u/a b", "B": "", "A_GONE": None}),
        ("#%Module1.0\nprepend-path A_PATH /a\nappend-path A_TAIL /b", {"A_PATH": "/a:/old", "A_TAIL": "/t:/b"}),
        ("A_NEW=/a:$A_NEW\nB_NEW=$B_NEW:/b", {"A_NEW": "/a", "B_NEW": "/b"}),
        ("A_1= A_2=x\nA_3 = k=v\nA_4 = # none", {"A_1": "", "A_2": "x", "A_3": "k=v", "A_4": ""}),
        ("MPICH_OFI_NIC_MAPPING=0:0,2;1:1,3", {"MPICH_OFI_NIC_MAPPING": "0:0,2;1:1,3"}),
        ("threads=4\nexport pml=x\nOMP_PLACES=cores", {"threads": "4", "pml": "x", "OMP_PLACES": "cores"}),
    ],
)
def test_other_tools_files_are_read(read, text, expected):
    assert applied(read(text)) == expected


def test_a_path_is_put_before_each_ranks_own(read):
    assert read("export A_PATH=/new:$A_PATH") == (Variable("A_PATH", "/new", "prepend"),)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A=`hostname`", "is a command"),
        ('export A="$(nproc)"', "is a command"),
        ("A=$A_UNSET/lib", r"\$A_UNSET is not set"),
        ("export A_UNSET", r"\$A_UNSET is not set"),
        ("A=${HOME%/*}", "cannot expand"),
        ("A=log.$$", "cannot expand"),
        ("A=$SLURM_LOCALID", "differs between ranks"),
        ("A=log.${OMPI_COMM_WORLD_RANK:-0}", "differs between ranks"),
        ("A=\u201crc\u201d", "straight quotes"),
        ("A=1 && B=2", "is not a setting"),
        ("A+=1", "is not a setting"),
        ("module load ucx", "belongs in your job script"),
        ('setenv("A", "1")', "write NAME=VALUE"),
        ("setenv A {x}", "is not a setting"),
        ("--mca pml", "is not a setting"),
        ("[Grace]", "begins a section"),
        ("rmaps_base_mapping_policy = node", "which the plan does"),
        ("export I_MPI_PIN_DOMAIN=omp", "which the plan does"),
        ("MV2_ENABLE_AFFINITY=1", "bind the rank again"),
        ("CUDA_VISIBLE_DEVICES=0", "the same GPUs"),
        ("unset CUDA_VISIBLE_DEVICES", "the same GPUs"),
        ("OMP_PLACES='{0},{1}'", "names CPUs"),
        ("PMI_RANK=0", "its place in the job"),
        ("TOPOMAP_PLAN_FILE=x", "its place in the job"),
        ("--mca plm_rsh_agent ssh", "read by the launcher"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_line_and_a_remedy(read, line, message):
    with pytest.raises(TopomapError, match=rf"(?s)settings, line 3: .*{message}") as raised:
        read(f"# mine\n\n{line}\n")
    assert raised.value.hint


def test_threads_that_the_plan_does_not_know_of_get_a_notice(read):
    with pytest.warns(Notice, match="sets OMP_NUM_THREADS=8"):
        assert applied(read("export OMP_NUM_THREADS=8")) == {"OMP_NUM_THREADS": "8"}


def test_open_mpis_parameters_are_refused_for_another_library(read):
    with pytest.raises(TopomapError, match="line 1: 'pml' is a parameter of Open MPI, and the program uses mpich"):
        read("pml=ob1\n", "mpich")


def test_open_mpi_itself_sees_a_parameter_and_the_rank_its_path(topomap_cli, tmp_path, monkeypatch):
    for name, value in {**get_mpi("openmpi4").env, "LD_LIBRARY_PATH": "/site/lib"}.items():
        monkeypatch.setenv(name, value)
    write_plan(plan_of([(socket.gethostname(), (A,))]), tmp_path / "plan")
    (tmp_path / "site.conf").write_text("btl_tcp_sndbuf = 212992\nexport LD_LIBRARY_PATH=/opt/lib:$LD_LIBRARY_PATH\n")
    program = "ompi_info --parsable --param btl tcp --level 9; printenv LD_LIBRARY_PATH"
    lines = topomap_cli("run", "plan", "--settings", "site.conf", "--", "sh", "-c", program).stdout.splitlines()
    assert "mca:btl:tcp:param:btl_tcp_sndbuf:value:212992" in lines
    assert lines[-1] == "/opt/lib:/site/lib"
