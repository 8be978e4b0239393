"""Finds the compilers and their devices, and judges what each start of a sample gave."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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


def selftest(
    names: Collection[str], progress: Callable[[str], None], *, whole: bool = False
) -> tuple[list[Check], list[Skipped]]:
    """Each compiler runs in other processes, which it may crash.

    Whole programs take minutes on a CPU, so they run there only if that is asked for.
    """
    known = [*BACKENDS.names(), *JITS.names()]
    for name in set(names) - set(known):
        raise unknown_name("backend", name, known)

    def one(name: str) -> list[Check] | Skipped:
        progress(name)
        with temporary_folder() as folder:
            found = _ask(folder, {"backend": name})
            if "error" in found:
                return Skipped(name, found["error"])
            version = found["version"]
            checks = [
                check
                for number, device in enumerate(found["devices"])
                for check in _test(name, version, device, folder / str(number))
            ]

            def run(number: int, device: str, title: str, arguments: list[str]) -> list[Check]:
                def tell(stage: str) -> None:
                    progress(
                        f"{name} on {device}: {title} ({number + 1} of {len(wanted)}), {stage}"
                    )

                told = faults(arguments, folder / "programs" / str(number), tell).items()
                return [Check(name, version, f"{device}: {title}", n, not f, f) for n, f in told]

            wanted = [each for each in found.get("programs", ()) if whole or each[0] != "cpu"]
            with ThreadPoolExecutor(min(usable_cores() // 2, _MOST_PROGRAMS) or 1) as inner:
                results = inner.map(lambda pair: run(pair[0], *pair[1]), enumerate(wanted))
                return checks + [check for each in results for check in each]

    with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
        results = list(pool.map(one, [name for name in known if name in names or not names]))
    checks = [check for each in results if isinstance(each, list) for check in each]
    return checks, [each for each in results if isinstance(each, Skipped)]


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
