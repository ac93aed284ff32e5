"""Fuzzes one parser written in C under libFuzzer, with the address and undefined-behaviour sanitizers.

    CC=clang python tests/fuzz/fuzz_native.py TARGET -max_total_time=120

The targets are in tests/support/native_fuzzing.py, and other arguments go to libFuzzer. A finding is written to the
current folder as crash-HASH. Once it is mended, keep it as tests/fuzz/native/findings/TARGET/NAME, where the tests
replay it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from support.native_fuzzing import FIXED_ADDRESSES, NATIVE_TARGETS, build


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] not in NATIVE_TARGETS:
        sys.exit(f"give one of: {', '.join(NATIVE_TARGETS)}")
    name = sys.argv[1]
    with tempfile.TemporaryDirectory() as folder:
        program, corpus = Path(folder, name), Path(folder, "corpus")
        build(name, program, os.environ.get("CC", "clang"), "-fsanitize=fuzzer")
        corpus.mkdir()
        for number, sample in enumerate(NATIVE_TARGETS[name].samples()):
            (corpus / str(number)).write_bytes(sample)
        return subprocess.call([*FIXED_ADDRESSES, program, corpus, "-timeout=10", *sys.argv[2:]])


if __name__ == "__main__":
    sys.exit(main())
