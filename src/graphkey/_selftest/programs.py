"""Runs a whole program plainly, as a miss, and as a hit in another home that has no compiler."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from graphkey._base.releases import ON_TRIAL
from graphkey._base.settings import ENABLE, RUN_REPORT
from graphkey._hooks.launching import hooked_environment

_TOLERANCE = 1e-3  # two tunings may choose kernels that add up in another order
_OWN_FOLDERS = ("GRAPHKEY_", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE")
_NO_COMPILER = {"CC": "absent", "CXX": "absent", "PATH": os.devnull}


def faults(
    arguments: Sequence[str], folder: Path, tell: Callable[[str], None], *, direct: bool
) -> dict[str, str]:
    """What was wrong with the miss and with the hit, which is empty if nothing was."""
    folder.mkdir(parents=True)
    (config := folder / "config.toml").touch()
    ours = {"GRAPHKEY_CONFIG": str(config), "GRAPHKEY_DIR": str(folder / "cache")}
    ours |= {"PYTHONPATH": hooked_environment()["PYTHONPATH"], ENABLE: "1", ON_TRIAL: "1"}
    ours["GRAPHKEY_DIRECT"] = str(int(direct))
    ours["PYTHONHASHSEED"] = "0"  # or the FlexAttention of older torch cannot start directly
    tell("plainly and as a miss")
    plain, missed = (
        _start(arguments, folder / n, env) for n, env in (("plain", {}), ("miss", ours))
    )
    expected, miss = _result(plain, folder / "plain"), _result(missed, folder / "miss")
    tell("as a hit, with no compiler")
    hit = _result(_start(arguments, folder / "hit", ours | _NO_COMPILER), folder / "hit")
    hits_fault = _fault(hit, expected, "hit") or (_trace_in(hit) if direct else "")
    return {"miss": _fault(miss, expected, "miss"), "hit": hits_fault}


def _start(arguments: Sequence[str], home: Path, added: dict[str, str]) -> subprocess.Popen[bytes]:
    home.mkdir()
    kept = {name: text for name, text in os.environ.items() if not name.startswith(_OWN_FOLDERS)}
    own = dict.fromkeys(("TRITON_HOME", "TMPDIR", "XDG_CACHE_HOME"), str(home))
    own |= {RUN_REPORT: str(home / "events"), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with open(home / "printed", "wb") as printed, open(home / "errors", "wb") as errors:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": errors}
        return subprocess.Popen(
            [sys.executable, "-P", *arguments], env=kept | own | added, **streams
        )


def _result(process: subprocess.Popen[bytes], home: Path) -> dict[str, Any]:
    if status := process.wait():
        said = (home / "errors").read_text("utf-8", "replace").strip().splitlines()
        return {"error": f"it ended with status {status}: {said[-1] if said else ''}"}
    lines = (home / "events").read_bytes().splitlines() if (home / "events").exists() else []
    numbers = json.loads((home / "printed").read_bytes().splitlines()[-1])
    return {"numbers": numbers, "events": [*map(json.loads, lines)]}


def _fault(got: dict[str, Any], expected: dict[str, Any], wanted: str) -> str:
    if error := got.get("error") or expected.get("error"):
        return str(error) if "error" in got else f"the plain runtime failed: {error}"
    pairs = zip(got["numbers"], expected["numbers"], strict=True)
    if not all(math.isclose(a, b, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE) for a, b in pairs):
        return "its answer differs from that of the plain runtime"
    for event in got["events"]:
        if event["outcome"] not in (wanted, "hit"):
            return f"{event['model']} was a {event['outcome']}: {event['reason']}"
    return (
        ""
        if any(each["outcome"] == wanted for each in got["events"])
        else f"nothing was a {wanted}"
    )


def _trace_in(got: dict[str, Any]) -> str:
    for event in got["events"]:
        if event["backend"] == "inductor" and not event["direct"]:
            return f"{event['model']} was not a direct hit: {event['reason']}"
    return ""
