"""Whatever the bytes, a parser gives a value or a TopomapError with a remedy. `Target.run` asserts that."""

import random
from pathlib import Path

import pytest
from support.fuzzing import TARGETS

FINDINGS = sorted(Path(__file__).parent.glob("findings/*/*"))
FRAGMENTS = [
    b"",
    b"\n",
    b",",
    b" ",
    b'"',
    b"-",
    b"0",
    b"1",
    b".5",
    b"e99",
    b"9" * 19,
    b"nan",
    b"[",
    b"#",
    b"=",
    b"\xff",
]
DAMAGED_COPIES = 300


def damaged(sample: bytes, generator: random.Random) -> bytes:
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(sample) + 1)
        end = start + generator.choice([0, 1, 1, 2, 8, len(sample)])
        sample = sample[:start] + generator.choice(FRAGMENTS) + sample[end:]
    return sample


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_samples_are_read_or_refused(name):
    generator, samples = random.Random(1), TARGETS[name].samples()
    for _ in range(DAMAGED_COPIES):
        TARGETS[name].run(damaged(generator.choice(samples), generator))


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_what_the_fuzzer_found_is_read_or_refused(path):
    TARGETS[path.parent.name].run(path.read_bytes())
