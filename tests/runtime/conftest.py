import pytest
from support.runtime import Planned


@pytest.fixture
def job(bed, mpi, tmp_path):
    return Planned(bed, mpi, tmp_path)
