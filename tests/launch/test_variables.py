"""What each kind of change makes of an inherited value, in the real wrapper."""

import socket

import pytest
from support.commands import run
from support.plans import A, plan_of

from topomap.launch import LaunchOptions, write_plan
from topomap.launch.variables import Variable, is_as_planned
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
    assert [found for found in right + wrong if is_as_planned(Variable("NAME", "a", action), found)] == right
