"""What `graphkey run` prints at the end, from what the program's processes left."""

import contextlib
import json
from collections import Counter
from pathlib import Path
from typing import Any

from graphkey._base.failures import Pointless
from graphkey._base.units import format_seconds
from graphkey._cli.output import counted, say

_MOST_LINES, _MOST_NAMES = 18, 3
_NO_PYTHON = (
    "no Python took the hooks: the program is not Python, or starts it with -I, -E or -S. "
    "Build its model with `graphkey compile MODEL -o DIR` and load that, "
    "or call graphkey.install()"
)


def read_lines(log: Path, *, traces: bool = False) -> list[dict[str, Any]]:
    """Those of starts, or else those of the functions that direct mode had to trace."""
    events = []
    for line in log.read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # a blank line, or one that a full disk cut short
            events.append(json.loads(line))
    return [each for each in events if (each.get("outcome") == "traced") == traces]


def all_hit(log: Path) -> bool:
    """Says which starts were not hits. With no start at all, nothing was shown to work."""
    events = read_lines(log)
    others = [r for r in events if r["outcome"] != "hit" and r.get("cause") != Pointless.LABEL]
    lines = Counter(
        f"{each['model'] or 'a model'} ({each['backend']}): {each['outcome']}: {each['reason']}"
        for each in others
    )
    lines = Counter({f"not a hit: {line}": count for line, count in lines.items()})
    lines.update(f"traced: {e['model']}: {e['reason']}" for e in read_lines(log, traces=True))
    for line, count in list(lines.items())[:_MOST_LINES]:
        say(f"graphkey: {line}" + (f" ({count} times)" if count > 1 else ""), err=True)
    if len(lines) > _MOST_LINES:
        say(f"graphkey: and {len(lines) - _MOST_LINES} more, which --report lists", err=True)
    if not events:
        why = "the program started no model" if log.stat().st_size else _NO_PYTHON
        say(f"graphkey: --strict found nothing to check: {why}", err=True)
    return bool(events) and not lines


def say_each_model(log: Path) -> None:
    for line in _by_model([each for each in read_lines(log) if each["outcome"] != "unhooked"]):
        say(f"graphkey: {line}", err=True)


def say_result(log: Path) -> None:
    events = read_lines(log)
    if not log.stat().st_size:
        say(f"graphkey: {_NO_PYTHON}", err=True)
    counts = Counter(each["outcome"] for each in events)
    saved = format_seconds(sum(each["seconds_saved"] for each in events))
    named = {
        "traced": [each["model"].partition(", at ")[0] for each in read_lines(log, traces=True)],
        "bypassed": [each["model"] for each in events if each["outcome"] == "bypass"],
        "not cached": sorted(each["backend"] for each in events if each["outcome"] == "unhooked"),
    }
    parts = [_outcomes(counts, ("hit", "miss", "bypass")), f"saved {saved}"]
    parts += [f"{what}: {_some(names)}" for what, names in named.items() if names]
    say(f"graphkey: {'; '.join(parts)}", err=True)


def _some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMES} more" if len(distinct) > _MOST_NAMES else ""
    return ", ".join(distinct[:_MOST_NAMES]) + more


def _by_model(starts: list[dict[str, Any]]) -> list[str]:
    """A line for each start while they are few, and else for each function, the slowest first."""
    groups: dict[object, list[dict[str, Any]]] = {}
    for at, each in enumerate(starts):
        few = len(starts) <= _MOST_LINES
        groups.setdefault(at if few else (each["model"], each["backend"]), []).append(each)
    ordered = list(groups.values())
    if len(ordered) > _MOST_LINES:
        ordered.sort(key=lambda group: -sum(each["seconds"] for each in group))
    lines = []
    for group in ordered[:_MOST_LINES]:
        told = next((each for each in reversed(group) if each["outcome"] != "hit"), group[0])
        outcomes = _outcomes(Counter(each["outcome"] for each in group))
        seconds = format_seconds(sum(each["seconds"] for each in group))
        what = told["outcome"] if len(group) == 1 else outcomes
        lines.append(f"{told['model']} ({told['backend']}): {what} in {seconds}: {told['reason']}")
    if rest := ordered[_MOST_LINES:]:
        outcomes = _outcomes(Counter(each["outcome"] for group in rest for each in group))
        lines.append(f"{len(rest)} more: {outcomes}")
    return lines


def _outcomes(counts: Counter[str], always: tuple[str, ...] = ()) -> str:
    plurals = {"hit": "hits", "miss": "misses", "bypass": "bypasses", "pending": "pending"}
    shown = (name for name in plurals if counts[name] or name in always)
    return ", ".join(counted(counts[name], name, plurals[name]) for name in shown)
