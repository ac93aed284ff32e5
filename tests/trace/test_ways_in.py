"""However a program finds MPI's functions, it finds the same ones under the tracer, and its calls are counted."""

import re
import sys
from pathlib import Path

import pytest
from support import commands
from support.mpis import get_mpi
from support.native_fuzzing import FIXED_ADDRESSES
from support.tracing import PROGRAMS, matrix, trace

from topomap.system.preload import interposer_path
from topomap.trace.tables import Call

FIVE_MESSAGES = {(0, 1): (5000, 5)}
SHARED = ("-shared", "-fPIC")


def only(*names):
    return pytest.mark.parametrize("mpi", names, indirect=True)


def library_of(mpi):
    program = mpi.compile(PROGRAMS / "plugin.c", "-DLIBRARY", *SHARED)
    return Path(re.search(r"libmpi\w*\.so\S* => (\S+)", commands.run(["ldd", program], env=mpi.env).stdout)[1])


def built(folder, source, *flags, name="app"):
    commands.run(["cc", PROGRAMS / source, "-o", folder / name, *flags, "-ldl"])
    return folder / name


def found_with_and_without(*argv):
    plain = commands.run(argv).stdout
    assert commands.run(argv, env={"LD_PRELOAD": interposer_path()}).stdout == plain
    return plain


@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_a_linked_program_and_its_libraries_find_only_what_mpi_has(mpi, binding, tmp_path):
    linking = [f"-Wl,--no-as-needed,-z,{binding},-rpath,{library_of(mpi).parent}", library_of(mpi)]
    early = built(tmp_path, "probing.c", "-DLIBRARY", *SHARED, *linking, name="early.so")
    found = found_with_and_without(built(tmp_path, "probing.c", *linking, early))
    assert found.count("MPI_Init weak 1 table 1 global 1") == 2
    assert found.count("MPI_Psend_init_c weak 0 table 0 global 0") == 2


def test_a_program_finds_no_mpi_until_it_loads_one_and_then_only_what_that_has(tmp_path):
    libraries = [library_of(get_mpi(name)) for name in ("mpich4", "openmpi4")]
    program = built(tmp_path, "probing.c")
    for library, has_it in zip(libraries, (1, 0), strict=True):
        found = found_with_and_without(program, library, library)
        assert re.findall(r"^MPI_Init .* global (\d)", found, re.M) == ["0", "1", "1"]
        assert re.findall(r"^MPI_Send_c .* global (\d)", found, re.M) == ["0", str(has_it), str(has_it)]


def test_a_library_with_the_older_kind_of_symbol_table_is_found(tmp_path):
    library = built(tmp_path, "unknown_mpi.c", "-DLIBRARY", *SHARED, "-Wl,--hash-style=sysv", name="libmpi.so")
    assert "MPI_Init weak 0 table 0 global 1" in found_with_and_without(built(tmp_path, "probing.c"), library)


def test_a_library_that_lies_below_the_address_it_was_linked_for_does_no_harm(tmp_path):
    """So does the vDSO of gVisor, in every process."""
    high = built(tmp_path, "unknown_mpi.c", "-DLIBRARY", *SHARED, "-Wl,-Ttext-segment=0xffffffffff700000", name="h.so")
    assert "MPI_Init weak 0 table 0 global 1" in found_with_and_without(built(tmp_path, "probing.c"), high)


def test_a_program_without_mpi_finds_none_in_the_tracer_and_the_guard_together(tmp_path):
    both = f"{interposer_path()}:{interposer_path().with_name('libtopomap_guard.so')}"
    assert "MPI_Init weak 0 table 0" in commands.run([built(tmp_path, "probing.c")], env={"LD_PRELOAD": both}).stdout


@only("openmpi4")
@pytest.mark.parametrize("binding", ["lazy", pytest.param("now", marks=pytest.mark.slow)])
def test_a_plugin_keeps_its_own_stand_in_for_a_function_that_mpi_lacks(mpi, binding, tmp_path):
    plugin = mpi.compile(PROGRAMS / "plugin.c", "-DLIBRARY", "-DSTAND_IN", *SHARED)
    traffic, _ = trace(mpi, tmp_path, built(tmp_path, "plugin.c"), plugin, binding, "plain", ranks=2)
    assert matrix(traffic.pairs) == FIVE_MESSAGES


@only("openmpi4")
def test_a_program_with_the_address_sanitizer_is_counted(mpi, tmp_path):
    program = mpi.compile(PROGRAMS / "newer_call.c", "-fsanitize=address")
    traffic, _ = trace(mpi, tmp_path, program, ranks=2, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert matrix(traffic.pairs) == {(0, 1): (4, 1), (1, 0): (4, 1)}


@only("openmpi4", "mpich4")
def test_a_program_that_looks_for_a_newer_function_gets_its_data(mpi, tmp_path):
    traffic, result = trace(mpi, tmp_path, mpi.compile(PROGRAMS / "newer_call.c"), ranks=2)
    assert sorted(result.stdout.splitlines()) == ["rank 0 got 1", "rank 1 got 0"]
    assert matrix(traffic.pairs) == {(0, 1): (4, 1), (1, 0): (4, 1)}


@only("openmpi4")
@pytest.mark.parametrize("binding", [pytest.param("lazy", marks=pytest.mark.slow), "now"])
def test_a_call_of_a_function_that_mpi_lacks_ends_the_job_and_is_named(mpi, binding, tmp_path):
    flags = ["-DBLINDLY", f"-Wl,-z,{binding},--unresolved-symbols=ignore-all,--export-dynamic", *SHARED]
    library = mpi.compile(PROGRAMS / "newer_call.c", "-Dmain=solve", *flags)
    host = mpi.compile(PROGRAMS / "plugin.c", "-Wl,--no-as-needed,--allow-shlib-undefined", str(library))
    _, result = trace(mpi, tmp_path, host, library, "lazy", "plain", ranks=2, status=127)
    assert "MPI_Isendrecv" in result.stderr
    assert "got" not in result.stdout


@only(pytest.param("openmpi4", marks=pytest.mark.slow), "mpich5")
@pytest.mark.parametrize(
    ("host", "mode"), [("linked", "lazy deep"), ("linked", "now deep"), ("bare", "now deep"), ("bare", "now plain")]
)
def test_a_plugin_is_counted_however_it_is_loaded(mpi, host, mode, tmp_path):
    source = PROGRAMS / "plugin.c"
    program = mpi.compile(source, "-DSTARTS", "-fPIC") if host == "linked" else built(tmp_path, "plugin.c")
    traffic, _ = trace(mpi, tmp_path, program, mpi.compile(source, "-DLIBRARY", *SHARED), *mode.split(), ranks=2)
    assert matrix(traffic.pairs) == FIVE_MESSAGES


@only("mpich5")
def test_a_program_built_for_gprof_keeps_its_profile_and_is_counted(mpi, tmp_path):
    program = built(tmp_path, "plugin.c", "-pg", "-rdynamic")
    plugin = mpi.compile(PROGRAMS / "plugin.c", "-DLIBRARY", *SHARED)
    assert matrix(trace(mpi, tmp_path, program, plugin, "now", "plain", ranks=2)[0].pairs) == FIVE_MESSAGES
    assert (tmp_path / "gmon.out").exists()


@pytest.mark.parametrize(
    ("mpi", "prefix"), [("mpich4", "MPI"), ("mpich5", "PMPI"), ("intelmpi", "MPI")], indirect=["mpi"]
)
def test_calls_through_the_library_s_handle_are_counted(mpi, prefix, tmp_path):
    traffic, _ = trace(mpi, tmp_path, sys.executable, PROGRAMS / "by_handle.py", library_of(mpi), prefix, ranks=2)
    assert matrix(traffic.pairs) == FIVE_MESSAGES


@only("mpich5")
@pytest.mark.parametrize(("mode", "seen"), [("plain", 5), ("deep", 0)])
def test_another_tool_sees_what_it_would_see_alone(mpi, mode, seen, tmp_path):
    tool = mpi.compile(PROGRAMS / "chaining_tool.c", *SHARED)
    program = mpi.compile(PROGRAMS / "plugin.c", "-DSTARTS", "-fPIC")
    plugin = mpi.compile(PROGRAMS / "plugin.c", "-DLIBRARY", *SHARED)
    traffic, result = trace(mpi, tmp_path, "env", f"LD_PRELOAD={tool}", program, plugin, "now", mode, ranks=2)
    assert matrix(traffic.pairs) == FIVE_MESSAGES
    assert result.stdout.count("the tool saw a send") == seen


@only("mpich5")
def test_the_newest_calls_count_as_time_in_mpi_and_both_partitioned_forms_as_bytes(mpi, tmp_path):
    forms = mpi.compile(PROGRAMS / "newest_calls.c", "-DLIBRARY", *SHARED)
    traffic, _ = trace(mpi, tmp_path, mpi.compile(PROGRAMS / "newest_calls.c", str(forms)), ranks=2)
    assert matrix(traffic.pairs) == {(0, 1): (160, 2)}

    def calls_of_rank_0(phase, call):
        calls = traffic.select(phase=phase).timing.calls
        return calls.calls[(calls.rank == 0) & (calls.call == call)].sum()

    assert calls_of_rank_0("main", Call.POST) == 2 + 2
    assert calls_of_rank_0("phase 2", Call.WAIT) == 3
    assert calls_of_rank_0("phase 3", Call.RMA) == 1


def test_a_second_thread_may_join_while_the_first_holds_the_tracer_s_lock(tmp_path):
    flags = ["-D_GNU_SOURCE", f"-I{commands.ROOT / 'native'}", "-O2", "-pthread", "-fsanitize=thread", "-Wno-tsan"]
    program = built(tmp_path, "lock_handover.c", *flags)
    assert commands.run([*FIXED_ADDRESSES, program]).stdout == "waited\n200000\n"


def test_the_load_hook_is_all_that_its_library_exports():
    hook = interposer_path().with_name("libtopomap_load_hook.so")
    assert (
        commands.run(["nm", "--dynamic", "--defined-only", "--format=just-symbols", hook]).stdout == "__gmon_start__\n"
    )
