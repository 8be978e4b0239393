"""The two tiers of tests, as a plugin of pytest. docs/contributing.md describes them."""

import collections
import re
import tomllib
import zlib
from pathlib import Path

import pytest

SKIPS = Path(__file__).parents[1] / "skips.toml"
# A test with such a mark belongs to the full tier, and runs with this option.
OPTIONS = {"slow": "--slow", "real_models": "--real-models"}


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slowest tests")
    parser.addoption("--real-models", action="store_true", help="download and test real models")
    parser.addoption("--whole-suites", action="store_true", help="run all of Numba's own tests")
    parser.addoption(
        "--slice", metavar="K/N", help="of those two kinds run part K of N, and no other"
    )
    parser.addoption(
        "--skips", metavar="NAME", help="fail a skip that this table of skips.toml lacks"
    )


def pytest_configure(config):
    if name := config.getoption("--skips"):
        config.pluginmanager.register(ListedSkips(tomllib.loads(SKIPS.read_text())[name]))


def pytest_collection_modifyitems(config, items):
    wanted = [item for item in items if is_wanted(item, config)]
    config.hook.pytest_deselected(items=list(set(items) - set(wanted)))
    items[:] = wanted


def is_wanted(item, config):
    options = [option for mark, option in OPTIONS.items() if item.get_closest_marker(mark)]
    if not (asked := config.getoption("--slice")):
        return all(map(config.getoption, options))
    part, parts = map(int, asked.split("/"))
    return bool(options) and zlib.crc32(item.nodeid.encode()) % parts == part


class ListedSkips:
    def __init__(self, listed):
        self.patterns = [pattern for patterns in listed.values() for pattern in patterns]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        return self.checked((yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        return self.checked((yield))

    def checked(self, report):
        if report.skipped and not hasattr(report, "wasxfail"):
            reason = report.longrepr[2].removeprefix("Skipped: ")
            if not any(re.match(pattern, reason) for pattern in self.patterns):
                report.outcome = "failed"
                report.longrepr = (
                    f"It skipped for a reason that {SKIPS.name} does not list: {reason}"
                )
        return report


def pytest_terminal_summary(terminalreporter):
    """A test that runs another project's suite records how many of those it ran."""
    totals = collections.Counter()
    for outcome in ("passed", "failed"):
        for report in terminalreporter.stats.get(outcome, ()):
            totals.update(dict(getattr(report, "user_properties", ())).get("counts", {}))
    for name, count in sorted(totals.items()):
        terminalreporter.write_line(f"Numba's own suite, {name}: {count}")
