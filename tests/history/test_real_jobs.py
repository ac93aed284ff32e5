"""`topomap auto` on real jobs, as its history sees them."""

import json
import os
import signal
import time

import pytest
from support import commands
from support.mpis import get_mpi
from support.tracing import KNOWN_RING, known_traffic, matrix, started

from topomap.trace.history.store import History


@pytest.fixture(scope="module")
def openmpi():
    return get_mpi("openmpi4")


def test_a_job_whose_auto_was_killed_is_learned_from(openmpi, tmp_path):
    history = History(tmp_path / "h")
    line = [*commands.TOPOMAP, "auto", "--history=h", "--", *openmpi.command(4), known_traffic(openmpi), "ring", "hang"]
    with started(line, openmpi.env, tmp_path) as auto:
        history.adopt()
        assert history.jobs() == []
        auto.kill()
        auto.wait()
        os.killpg(auto.pid, signal.SIGTERM)

    def adopted():
        history.adopt()
        return [matrix(job.traffic().pairs) for job in history.jobs()]

    deadline = time.monotonic() + 60
    while adopted() != [KNOWN_RING]:
        assert time.monotonic() < deadline
        time.sleep(0.2)
    (run,) = history.jobs()[0].runs
    assert (run.status, run.ending, run.ranks, run.key.name) == (None, "stopped", 4, "known_traffic ring hang")


def test_a_history_among_a_users_files_is_found_by_its_default(openmpi, topomap_cli, tmp_path):
    mine = {tmp_path / name: f"mine {name}" for name in ("traffic.npz", ".topomap", "notes")}
    for file, text in mine.items():
        file.write_text(text)
    env = openmpi.env | {"TOPOMAP_HISTORY": tmp_path}
    topomap_cli("auto", "--", *openmpi.command(4), known_traffic(openmpi), "ring", env=env)
    shown = json.loads(topomap_cli("show", "history", "--name=ring", "--json", env=env).stdout)
    assert [(job["runs"], job["records"][0]["status"]) for job in shown["jobs"]] == [(1, 0)]
    assert shown["traffic"]["bytes"]["p2p"] == sum(sent for sent, _ in KNOWN_RING.values())
    assert {file: file.read_text() for file in mine} == mine
