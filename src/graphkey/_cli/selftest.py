"""`graphkey selftest`."""

import platform
from importlib.util import find_spec

import click

from graphkey._base.errors import UsageError
from graphkey._base.hardware import cpu
from graphkey._cli.output import json_flag, say, say_json, say_table
from graphkey._version import __version__


@click.command()
@click.option(
    "--backend", "names", metavar="NAME", multiple=True, help="Only this one. Repeat for more."
)
@click.option("--programs", is_flag=True, help="Run whole programs on the CPU too, as on a GPU.")
@json_flag
def selftest(names: tuple[str, ...], programs: bool, as_json: bool) -> int:
    """Check each compiler and device here, in a cache of its own. Exits 1 if a check failed."""
    if not find_spec("numpy"):
        raise UsageError("selftest needs numpy. Install it.")
    from graphkey._selftest.selftest import CHECKS, selftest

    report = selftest(names, lambda step: say(f"testing {step}", err=True), whole=programs)
    checks, skipped = report.checks, report.skipped
    system = f"Python {platform.python_version()}, {platform.platform()}, {cpu()['cpu']}"
    if as_json:
        say_json({"version": __version__, "system": system, **vars(report)})
    else:
        say(f"graphkey {__version__}, {system}")
        rows: dict[tuple[str, ...], list[str]] = {}
        for check in checks:
            row = rows.setdefault((check.backend, check.version, check.device), [])
            row.append("ok" if check.passed else "FAILED")
        titles = ("BACKEND", "VERSION", "DEVICE", *map(str.upper, CHECKS))
        say_table(
            [
                titles,
                *((*about, *row, *[""] * (len(CHECKS) - len(row))) for about, row in rows.items()),
            ]
        )
        for check in checks:
            if not check.passed:
                say(f"failed: {check.backend} on {check.device}, {check.name}: {check.detail}")
        for each in skipped:
            say(f"skipped: {each.backend}: {each.reason}")
        for name in report.accepted:
            say(f"accepted: this build of {name} is not a listed release, and is now cached here")
    return 0 if all(check.passed for check in checks) else 1
