"""The line of results at the end of `graphkey run`.

On a terminal the program has no parent of graphkey's, so its outermost Python says it. The Pythons
below that one leave their events in the cache's `staging` folder, which is cleared after a kill.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

from graphkey._base import log
from graphkey._base.errors import GraphkeyError
from graphkey._base.settings import RUN_TALLY, Settings
from graphkey._base.units import counted, format_seconds
from graphkey._store.entries import Store

Line = dict[str, Any]
_MOST_NAMES = 3
_MOST_KEPT = 100_000
_own: list[Line] = []
listeners: list[Callable[[Line], None]] = []


def tell(line: Line) -> None:
    """Of a start, or of a function that was traced."""
    for listener in listeners:
        listener(line)
    teller, _, _ = os.environ.get(RUN_TALLY, "").partition("-")
    if teller == str(os.getpid()):
        _own.extend([line] if len(_own) < _MOST_KEPT else [])
    elif teller.isdigit() and (path := _shared_file(make_folder=True)):
        log.append_json(path, line)


def show(unhooked: list[Line]) -> None:
    """At the outermost Python's exit."""
    lines = [*_own, *unhooked]
    with contextlib.suppress(OSError):
        if path := _shared_file(make_folder=False):
            with open(path, "rb") as file:
                lines += log.json_lines(file.read())
            os.unlink(path)
    if lines:
        log.show(result(lines))


def result(lines: list[Line]) -> str:
    def having(outcome: str, field: str) -> list[str]:
        return [line[field] for line in lines if line["outcome"] == outcome]

    counts = Counter(line["outcome"] for line in lines)
    saved = format_seconds(sum(line.get("seconds_saved", 0) for line in lines))
    named = {
        "traced": [name.partition(", at ")[0] for name in having("traced", "model")],
        "bypassed": having("bypass", "model"),
        "not cached": sorted(having("unhooked", "backend")),
    }
    parts = [outcomes(counts, always=("hit", "miss", "bypass")), f"saved {saved} against no cache"]
    parts += [f"{what}: {_some(names)}" for what, names in named.items() if names]
    if failed := [line for line in lines if line["outcome"] == "failed"]:
        parts.append(
            f"{failed[-1]['model']} failed to compile after a miss: {failed[-1]['reason']}"
        )
    return "; ".join(parts)


def outcomes(counts: Counter[str], always: tuple[str, ...] = ()) -> str:
    plurals = {"hit": "hits", "miss": "misses", "bypass": "bypasses", "pending": "pending"}
    shown = (name for name in plurals if counts[name] or name in always)
    return ", ".join(counted(counts[name], name, plurals[name]) for name in shown)


def _some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMES} more" if len(distinct) > _MOST_NAMES else ""
    return ", ".join(distinct[:_MOST_NAMES]) + more


def _shared_file(*, make_folder: bool) -> str | None:
    from graphkey._store.scratch import process_space

    with contextlib.suppress(OSError, GraphkeyError):
        directory = Store.open(Settings.load()).directory
        if make_folder:
            directory.folder("staging")
        return directory.path("staging", f"{process_space()}-{os.environ[RUN_TALLY]}")
    return None
