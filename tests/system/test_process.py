"""Running commands for their output."""

import pytest

from topomap.base.errors import TopomapError
from topomap.system.process import Command, capture, excerpt


def test_a_command_that_lingers_after_its_complete_output_is_stopped():
    lingering = Command(("sh", "-c", "echo one; echo two >&2; exec sleep 200"))
    result = capture(lingering, timeout_s=100, complete=lambda output: "two" in output)
    assert (result.returncode, result.stdout, result.stderr) == (0, "one\n", "two\n")


@pytest.mark.parametrize("complete", [None, lambda output: False])
def test_a_command_that_does_not_finish_is_named(complete):
    with pytest.raises(TopomapError, match=r"(?s)'sleep' did not finish within 0.1 s.*sleep 200"):
        capture(Command(("sleep", "200")), timeout_s=0.1, complete=complete)


def test_an_excerpt_keeps_the_cause_that_a_launcher_prints_before_its_advice():
    shown = excerpt("ssh: no route to n3\n-----\n" + "advice\n" * 40 + "giving up\n").split("\n  ")
    assert (shown[1], shown[-1], len(shown)) == ("ssh: no route to n3", "giving up", 12)
