"""Finds the compilers and their devices, and judges what each start of a sample gave."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphkey._base import releases
from graphkey._base.errors import unknown_name
from graphkey._base.paths import temporary_folder
from graphkey._base.resources import usable_cores
from graphkey._core.jit import JITS
from graphkey._models.backends.registry import BACKENDS
from graphkey._selftest.programs import faults

# What each start must be. Those that are listed together share a process.
_PROCESSES = (
    {"miss": "miss"},
    {"hit": "hit", "rename": "hit", "weight": "miss", "option": "miss"},
    {"damage": "miss"},
)
_MOST_PROGRAMS = 6
CHECKS = [name for process in _PROCESSES for name in process]


@dataclass(frozen=True)
class Check:
    backend: str
    version: str
    device: str
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Skipped:
    backend: str
    reason: str


@dataclass
class Report:
    checks: list[Check] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)  # the backends whose release is not listed


def selftest(
    names: Collection[str], progress: Callable[[str], None], *, whole: bool = False
) -> Report:
    """Each compiler runs in other processes, which it may crash."""
    known, report = [*BACKENDS.names(), *JITS.names()], Report()
    for name in set(names) - set(known):
        raise unknown_name("backend", name, known)
    chosen = [name for name in known if name in names or not names]
    with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
        for each in pool.map(lambda name: _of_one(name, progress, whole=whole), chosen):
            report.checks += each.checks
            report.skipped += each.skipped
            report.accepted += each.accepted
    return report


def _of_one(name: str, progress: Callable[[str], None], *, whole: bool) -> Report:
    progress(name)
    with temporary_folder() as folder:
        found = _ask(folder, {"backend": name})
        if "error" in found:
            return Report(skipped=[Skipped(name, found["error"])])
        checks, build = [], found["unlisted"]
        for number, device in enumerate(found["devices"]):
            checks += _test(name, found["version"], device, folder / str(number))
        # Whole programs take minutes on a CPU, so they run there only when there is a reason.
        programs = [
            each for each in found.get("programs", ()) if whole or build or each[0] != "cpu"
        ]
        checks += _of_programs(name, found, programs, folder / "programs", progress)
    passed = bool(checks) and all(check.passed for check in checks)
    if build:
        releases.judge(build, passed=passed)
    return Report(checks, accepted=[name] if build and passed else [])


def _of_programs(
    name: str,
    found: dict[str, Any],
    programs: list[Any],
    folder: Path,
    progress: Callable[[str], None],
) -> list[Check]:
    def run(number: int) -> list[Check]:
        device, title, arguments = programs[number]

        def tell(stage: str) -> None:
            progress(f"{name} on {device}: {title} ({number + 1} of {len(programs)}), {stage}")

        told = faults(arguments, folder / str(number), tell, direct=not found["unlisted"])
        place = f"{device}: {title}"
        return [Check(name, found["version"], place, n, not f, f) for n, f in told.items()]

    with ThreadPoolExecutor(min(usable_cores() // 2, _MOST_PROGRAMS) or 1) as pool:
        return [check for each in pool.map(run, range(len(programs))) for check in each]


def _test(backend: str, version: str, device: str, folder: Path) -> list[Check]:
    checks = []
    folder.mkdir()
    for wanted in _PROCESSES:
        answer = _ask(folder, {"backend": backend, "device": device, "steps": list(wanted)})
        for name, outcome in wanted.items():
            got = answer.get(name, answer)
            fault = got.get("error") or got["wrong"]
            if not fault and got["outcome"] != outcome:
                fault = f"a {got['outcome']} in place of a {outcome}: {got['reason']}"
            checks.append(Check(backend, version, device, name, not fault, fault or got["reason"]))
    return checks


def _ask(folder: Path, question: dict[str, Any]) -> dict[str, Any]:
    (config := folder / "config.toml").touch()
    (answer := folder / "answer").unlink(missing_ok=True)
    environment = {name: v for name, v in os.environ.items() if not name.startswith("GRAPHKEY_")}
    environment |= {"GRAPHKEY_CONFIG": str(config), "GRAPHKEY_DIR": str(folder / "cache")}
    environment[releases.ON_TRIAL] = "1"
    command = [
        sys.executable,
        "-P",
        "-m",
        "graphkey._selftest.steps",
        str(folder),
        json.dumps(question),
    ]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if not answer.exists():
        return {"error": f"its process died with status {done.returncode}"}
    return dict(json.loads(answer.read_bytes()))
