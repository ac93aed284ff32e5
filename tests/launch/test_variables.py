"""What each kind of change makes of an inherited value, in the real wrapper."""

import socket

import pytest
from support.commands import run
from support.plans import A, plan_of
from support.released import FROZEN

from topomap.launch.folder import write_plan
from topomap.launch.options import LaunchOptions
from topomap.system.environment import Variable
from topomap.system.native import native_path


@pytest.fixture
def applied(tmp_path):
    def apply(changes, **inherited):
        plan = plan_of([(socket.gethostname(), (A,))])
        write_plan(plan, tmp_path / "plan", launcher="slurm", force=True, options=LaunchOptions(variables=changes))
        line = [native_path("topomap-exec"), "--bind", tmp_path / "plan/ranks.bin", "env", "-0"]
        return dict(
            entry.split("=", 1) for entry in run(line, env={"PMI_RANK": 0, **inherited}).stdout.split("\0")[:-1]
        )

    return apply


def test_a_default_gives_way_to_any_inherited_value_but_an_empty_one(applied):
    changes = tuple(Variable(name, "planned", "default") for name in ("ABSENT", "EMPTY", "OWN"))
    found = applied(changes, EMPTY="", OWN="own")
    assert [found[change.name] for change in changes] == ["planned", "planned", "own"]


@pytest.mark.parametrize(
    ("action", "right", "wrong"),
    [
        ("set", ["a"], [None, "", "b", "a:b"]),
        ("unset", [None], ["", "a"]),
        ("prepend", ["a", "a:b"], [None, "b:a", "ab"]),
        ("default", ["a", "b"], [None, ""]),
    ],
)
def test_a_found_value_is_judged_by_the_action(action, right, wrong):
    assert [found for found in right + wrong if Variable("NAME", "a", action).allows(found)] == right


def test_conditions_go_by_what_was_inherited_and_not_by_earlier_changes(applied):
    changes = (Variable("ONE", "1", "default", unless=("TWO",)), Variable("TWO", "2", "default", unless=("ONE=a",)))
    for inherited, expected in (({}, ("1", "2")), ({"ONE": "a"}, ("a", "2")), ({"ONE": "b"}, ("b", None))):
        found = applied(changes, **inherited)
        assert (found.get("ONE"), found.get("TWO")) == expected
        assert all(change.allows(found.get(change.name)) for change in changes)


def test_a_table_of_the_second_version_is_read(tmp_path):
    """The sample is for two hosts with three InfiniBand NICs."""

    def devices(**inherited):
        line = [native_path("topomap-exec"), "--keep-going", FROZEN / "ranks-2.bin", "printenv", "UCX_NET_DEVICES"]
        return run(line, env={"PMI_RANK": 3, "HOME": tmp_path, **inherited}, status=None).stdout.strip()

    assert devices() == devices(UCX_TLS="rc,sm") == "mlx5_0:1,mlx5_1:1,mlx5_2:1"
    assert devices(UCX_TLS="tcp") == ""
    (tmp_path / "ucx.conf").write_text("UCX_NET_DEVICES=eth0\n")
    assert devices() == ""
