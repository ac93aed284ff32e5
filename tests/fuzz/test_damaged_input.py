"""Whatever the bytes, a parser gives a value or a TopomapError with a remedy. `Target.run` asserts that."""

import json
import random
import re
from pathlib import Path

import pytest
from support.fuzzing import TARGETS

from topomap.base.errors import TopomapError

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


def edited(value):
    """Copies of a JSON value with one thing changed. Of a list's items, only the first two are."""
    if isinstance(value, dict):
        yield {}
        yield from ({**value, key: other} for key, part in value.items() for other in edited(part))
    elif isinstance(value, list):
        yield from ([], value[1:], value + value[:1])
        yield from (
            [*value[:at], other, *value[at + 1 :]] for at, part in enumerate(value[:2]) for other in edited(part)
        )
    else:
        yield from ("", "x") if isinstance(value, str) else (-1, 0, 777, 10**18, [777])


@pytest.mark.parametrize("stride", [pytest.param(1, marks=pytest.mark.slow), 7])
@pytest.mark.parametrize("name", [name for name in TARGETS if name.startswith("stored-")])
def test_a_stored_file_with_an_edited_manifest_is_shown_or_refused(name, stride):
    for sample in TARGETS[name].samples():
        arrays, mark, manifest = sample.rpartition(b"<<>>")
        for other in list(edited(json.loads(manifest)))[::stride]:
            TARGETS[name].run(arrays + mark + json.dumps(other).encode())


@pytest.mark.parametrize("name", ["allocation", "nics", "free-memory", "program-output", "hosts", "fabrics", "graphs"])
def test_a_number_too_long_for_python_is_read_or_refused(name):
    for sample in TARGETS[name].samples():
        for number in list(re.finditer(rb"[0-9]+", sample))[:12]:
            TARGETS[name].run(sample[: number.start()] + b"9" * 5000 + sample[number.end() :])


def test_a_launch_record_nested_deeper_than_python_s_stack_is_refused():
    with pytest.raises(TopomapError, match="cannot read this"):
        TARGETS["launch-record"].parse(b'{"x":' + b"[" * 100_000)
