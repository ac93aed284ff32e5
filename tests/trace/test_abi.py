"""The constants that stand in for mpi.h, against each real one."""

from support import commands
from support.tracing import ABI_COMPILERS, PROGRAMS


def test_every_constant_is_the_header_s(mpi, tmp_path):
    for compiler in filter(None, (["mpicc"], ABI_COMPILERS.get(mpi.name))):
        flags = ["-D_GNU_SOURCE", f"-I{commands.ROOT / 'native'}", "-ldl"]
        commands.run([*compiler, PROGRAMS / "check_constants.c", "-o", tmp_path / "check", *flags], env=mpi.env)
        assert commands.run([tmp_path / "check"], env=mpi.env).stdout == "38 agree\n"
