"""Runs Numba's own tests from a copy, as graphkey takes all inside Numba's package for Numba's.

As a script: MODULE SHARE RESULTS. It adds a line to RESULTS as each test begins and as it ends,
and leaves out those that are there already, so that a run goes on after a crash.
"""

import importlib.util
import json
import re
import shutil
import sys
import unittest
import zlib
from pathlib import Path

PACKAGE = "numba_suite"


def original():
    return Path(importlib.util.find_spec("numba").origin).parent / "tests"


def module_names():
    files = [*original().glob("test_*.py"), *original().glob("[nd]*/test_*.py")]
    return sorted(".".join(path.relative_to(original()).with_suffix("").parts) for path in files)


def copy_into(folder):
    shutil.copytree(original(), folder / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (folder / PACKAGE).rglob("*.py"):
        path.write_bytes(re.sub(rb"\bnumba\.tests\b", PACKAGE.encode(), path.read_bytes()))


def read_results(path):
    """Each test's name, and `passed`, `skipped`, `crashed` or its traceback."""
    lines = path.read_text().splitlines() if path.exists() else []
    return dict(map(json.loads, lines))


def each_test(suite):
    for test in suite:
        yield from each_test(test) if isinstance(test, unittest.TestSuite) else [test]


def name_of(test):
    return test.id().removeprefix(f"{PACKAGE}.")


class Written(unittest.TestResult):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def write(self, test, outcome):
        with open(self.path, "a") as file:
            file.write(json.dumps([name_of(test), outcome]) + "\n")

    def startTest(self, test):
        self.write(test, "crashed")
        for listed in (self.errors, self.failures, self.skipped):
            listed.clear()

    def stopTest(self, test):
        tracebacks = [text for _, text in self.errors + self.failures]
        self.write(test, tracebacks[0] if tracebacks else "skipped" if self.skipped else "passed")


def main(module, share, results):
    """With a `share` of `3/10`, it runs the fourth of ten equal parts, chosen by the tests' names."""
    part, parts = map(int, share.split("/"))
    done = read_results(Path(results))
    found = each_test(unittest.defaultTestLoader.loadTestsFromName(f"{PACKAGE}.{module}"))
    chosen = [test for test in found if zlib.crc32(name_of(test).encode()) % parts == part]
    unittest.TestSuite(test for test in chosen if name_of(test) not in done).run(Written(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
