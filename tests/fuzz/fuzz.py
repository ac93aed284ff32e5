"""Fuzzes one parser under Atheris (`pip install atheris`), which is guided by coverage.

    python tests/fuzz/fuzz.py TARGET -max_total_time=60

The targets are in tests/support/fuzzing.py, and other arguments go to libFuzzer. A finding is written to the current
folder as crash-HASH. Once it is mended, keep it as tests/fuzz/findings/TARGET/NAME, where the tests replay it.
"""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent))

with atheris.instrument_imports(include=["topomap"]):
    from support.fuzzing import TARGETS


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"give one of: {', '.join(TARGETS)}")
    target = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(target.samples()):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([sys.argv[0], corpus, "-timeout=30", "-rss_limit_mb=2000", *sys.argv[2:]], target.run)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
