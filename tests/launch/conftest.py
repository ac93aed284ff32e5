import socket

import pytest
from support.mpis import get_mpi
from support.plans import A, B, plan_of

from topomap.launch.folder import write_plan


@pytest.fixture
def load_mpi(monkeypatch, tmp_path):
    """Makes an MPI the loaded module, and writes `plan` for two ranks on this host, on CPUs B and A."""

    def load(name):
        mpi = get_mpi(name)
        for variable, value in mpi.env.items():
            monkeypatch.setenv(variable, value)
        write_plan(plan_of([(socket.gethostname(), (B,)), (socket.gethostname(), (A,))]), tmp_path / "plan")
        return mpi

    return load
