"""Runs unittest modules on each rank, and writes each test's verdict to the file verdicts.RANK.

    python unittest_verdicts.py FOLDER MODULE... [-PATTERN]...

A pattern leaves out the tests whose names it matches. A test is entered as "unfinished" before it begins, so the file
names the one that crashed or hung.
"""

import fnmatch
import sys
import unittest
from pathlib import Path

from mpi4py import MPI


class Verdicts(unittest.TestResult):
    def __init__(self, file):
        super().__init__()
        self.file = file
        self.failed = set()

    def enter(self, test, verdict, error=None):
        if test.id() not in self.failed:
            print(test.id(), verdict, sep="\t", file=self.file, flush=True)
        if error:
            self.failed.add(test.id())
            print(f"rank {MPI.COMM_WORLD.rank}, {test.id()}:", self._exc_info_to_string(error, test), file=sys.stderr)

    def startTest(self, test):
        self.enter(test, "unfinished")

    def addSuccess(self, test):
        self.enter(test, "passed")

    def addSkip(self, test, reason):
        self.enter(getattr(test, "test_case", test), "skipped")  # a subtest counts as its test

    def addFailure(self, test, error):
        self.enter(test, "failed", error)

    def addSubTest(self, test, subtest, error):
        if error:
            self.enter(test, "failed", error)

    addError = addFailure


def each_test(suite):
    for member in suite:
        yield from each_test(member) if isinstance(member, unittest.TestSuite) else [member]


def main(folder, *words):
    sys.path.insert(0, folder)
    left_out = [word[1:] for word in words if word.startswith("-")]
    loaded = unittest.defaultTestLoader.loadTestsFromNames([word for word in words if not word.startswith("-")])
    tests = [test for test in each_test(loaded) if not any(fnmatch.fnmatchcase(test.id(), out) for out in left_out)]
    print("This is rank", MPI.COMM_WORLD.rank, "on", *MPI.get_vendor(), flush=True)
    with Path(f"verdicts.{MPI.COMM_WORLD.rank}").open("w") as file:
        unittest.TestSuite(tests).run(Verdicts(file))


if __name__ == "__main__":
    main(*sys.argv[1:])
