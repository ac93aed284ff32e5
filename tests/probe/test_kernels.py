"""The native loops do the work that they count."""

import ctypes
import mmap
import os

import numpy as np
import pytest
from support import commands

from topomap.machine.profile import COPY_METHODS
from topomap.probe import native
from topomap.probe.buffers import anonymous_buffer
from topomap.probe.log import typical
from topomap.probe.native import Samples, Unmeasurable, Windows

CPUS = sorted(os.sched_getaffinity(0))
BRIEF = Windows(2, 0.001)


def words_of(buffer):
    return np.ctypeslib.as_array((ctypes.c_uint64 * (buffer.bytes // 8)).from_address(buffer.data))


def two_cpus():
    if len(CPUS) < 2:
        commands.unavailable("this needs two CPUs")
    return CPUS[0], CPUS[-1]


@pytest.mark.parametrize("kernel", native.kernels("write"))
def test_a_write_kernel_fills_its_buffer_and_no_more(kernel):
    with anonymous_buffer(8 * 4096, huge=False) as buffer:
        native.pass_over(kernel, CPUS[:2], buffer.head(7 * 4096))
        assert np.array_equal(np.flatnonzero(words_of(buffer)), np.arange(7 * 512))


@pytest.mark.parametrize("kernel", native.kernels("read"))
def test_a_read_kernel_was_not_optimised_away(kernel):
    """Reading an untouched page maps it, which the kernel's page table shows."""
    pages = 64
    with anonymous_buffer(pages * mmap.PAGESIZE, huge=False) as buffer:
        native.pass_over(kernel, CPUS[:1], buffer)
        resident = np.zeros(pages, np.uint8)
        assert (
            ctypes.CDLL(None).mincore(ctypes.c_void_p(buffer.data), ctypes.c_size_t(buffer.bytes), resident.ctypes) == 0
        )
        assert (resident & 1).all()


def test_the_chase_follows_one_cycle_that_no_prefetcher_can_guess():
    lines = 4096
    with anonymous_buffer(lines * 64, huge=False) as buffer:
        native.link(CPUS[0], buffer)
        following = (words_of(buffer)[::8] // 64).astype(int)
    order = [0]
    while following[order[-1]]:
        order.append(following[order[-1]])
    assert sorted(order) == list(range(lines))
    assert np.unique(np.diff(order), return_counts=True)[1].max() < lines / 100


@pytest.mark.parametrize("method", COPY_METHODS)
def test_a_copy_method_delivers_the_whole_message(method):
    size_bytes = (1 << 20) + 3 * 4096  # more than a pipe or the shared buffers hold
    with anonymous_buffer(size_bytes, huge=False) as mine, anonymous_buffer(size_bytes, huge=False) as theirs:
        words_of(mine)[:] = message = np.arange(1, size_bytes // 8 + 1)
        native.copy(method, two_cpus(), (mine, theirs), size_bytes, BRIEF, cold=False)
        assert np.array_equal(words_of(theirs), message)


def test_a_cpu_that_does_not_exist_is_reported_and_leaves_no_thread_waiting():
    with pytest.raises(Unmeasurable, match="cannot run on CPU 9999"):
        native.handoff_ns(CPUS[0], 9999, BRIEF)


def test_a_rival_for_the_cpu_shows_in_the_samples():
    kernel = native.kernels("read")[0]
    with anonymous_buffer(1 << 20, huge=False) as buffer, native.load(kernel, CPUS[:1] * 2, buffer):
        samples = native.stream(kernel, CPUS[:1], buffer, Windows(3, 0.05))
    assert np.median(samples.cpu_share) < 0.7


def test_disturbed_samples_do_not_count_towards_the_measurement():
    assert typical(Samples((10, 1, 2, 12, 3), (1, 0.2, 0.3, 0.99, 0.5))) == 11
    assert typical(Samples((1, 2, 5), (0.1, 0.2, 0.5))) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "cpu", "vectors"),
    [("aarch64", "neoverse-n1", "neon"), ("x86_64", "Nehalem", "sse2"), ("x86_64", "Haswell", "avx2")],
)
def test_each_emulated_cpu_gets_its_own_kernels(architecture, cpu, vectors, tmp_path):
    compiler, emulator, native_code = f"{architecture}-linux-gnu-g++", f"qemu-{architecture}", commands.ROOT / "native"
    commands.require(compiler, emulator)
    sources = [commands.ROOT / "tests/programs/probe_kernels.cpp", native_code / "probe/kernels.cpp"]
    commands.run([compiler, "-std=c++17", "-O2", "-static", "-I", native_code, *sources, "-o", tmp_path / "kernels"])
    changed = dict(
        line.split(": ") for line in commands.run([emulator, "-cpu", cpu, tmp_path / "kernels"]).stdout.splitlines()
    )
    assert {f"read {vectors}", f"write {vectors}, non-temporal"} < set(changed)
    assert changed == {name: str(3 * 512 if name.startswith("write") else 0) for name in changed}
