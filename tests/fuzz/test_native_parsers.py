"""The parsers written in C, under sanitizers, on seeded damage and on what the fuzzer found."""

import random

import pytest
from support.commands import require, run
from support.native_fuzzing import FIXED_ADDRESSES, FOLDER, NATIVE_TARGETS, build

FRAGMENTS = [b"\0", b"\1", b"\xff", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b",", b" ", b"-", b"=", b"9" * 20, b"nan"]
DAMAGED_COPIES = 1000


def damaged(sample, generator):
    """Most damage keeps the length, which a binary format checks first."""
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(sample) + 1)
        fragment = generator.choice([generator.choice(FRAGMENTS), generator.randbytes(1)])
        replaced = len(fragment) if generator.random() < 0.8 else generator.choice([0, 1, len(sample)])
        sample = sample[:start] + fragment + sample[start + replaced :]
    return sample


@pytest.mark.parametrize("name", NATIVE_TARGETS)
def test_damaged_samples_and_findings_raise_no_sanitizer_report(name, tmp_path):
    require("cc", "setarch")
    build(name, tmp_path / "replay", "cc", FOLDER / "replay.c")
    generator, samples = random.Random(1), NATIVE_TARGETS[name].samples()
    inputs = [*samples, *(damaged(generator.choice(samples), generator) for _ in range(DAMAGED_COPIES))]
    for number, data in enumerate(inputs):
        (tmp_path / str(number)).write_bytes(data)
    files = [*map(str, range(len(inputs))), *map(str, sorted(FOLDER.glob(f"findings/{name}/*")))]
    replayed = run([*FIXED_ADDRESSES, "./replay", *files], cwd=tmp_path, status=None)
    assert replayed.returncode == 0, f"{replayed.stdout.splitlines()[-1:]}\n{replayed.stderr}"
    assert replayed.stdout.splitlines() == files
