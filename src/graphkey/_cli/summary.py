"""What `graphkey run` prints at the end, from what the program's processes left."""

from collections import Counter

from graphkey._base.failures import Pointless
from graphkey._base.units import format_seconds
from graphkey._cli.journal import Journal
from graphkey._cli.output import say
from graphkey._core import tally
from graphkey._core.tally import Line

_MOST_LINES = 18
_NO_PYTHON = (
    "no Python took the hooks: the program is not Python, or starts it with -I, -E or -S. "
    "Build its model with `graphkey compile MODEL -o DIR` and load that, "
    "or call graphkey.install()"
)


def _starts(log: Journal) -> list[Line]:
    return [each for each in log.lines() if each["outcome"] not in ("traced", "failed")]


def all_hit(log: Journal) -> bool:
    """Says which starts were not hits. With no start at all, nothing was shown to work."""
    events = _starts(log)
    others = [r for r in events if r["outcome"] != "hit" and r.get("cause") != Pointless.LABEL]
    lines = Counter(
        f"{each['model'] or 'a model'} ({each['backend']}): {each['outcome']}: {each['reason']}"
        for each in others
    )
    lines = Counter({f"not a hit: {line}": count for line, count in lines.items()})
    traces = (each for each in log.lines() if each["outcome"] == "traced")
    lines.update(f"traced: {each['model']}: {each['reason']}" for each in traces)
    if not log.is_whole:
        lines.update(["--strict cannot tell: its temporary folder was removed while it ran"])
    for line, count in list(lines.items())[:_MOST_LINES]:
        say(f"graphkey: {line}" + (f" ({count} times)" if count > 1 else ""), err=True)
    if len(lines) > _MOST_LINES:
        say(f"graphkey: and {len(lines) - _MOST_LINES} more, which --report lists", err=True)
    if not events:
        why = _NO_PYTHON if log.is_empty else "the program started no model"
        say(f"graphkey: --strict found nothing to check: {why}", err=True)
    return bool(events) and not lines


def say_each_model(log: Journal) -> None:
    for line in _by_model([each for each in _starts(log) if each["outcome"] != "unhooked"]):
        say(f"graphkey: {line}", err=True)


def say_result(log: Journal) -> None:
    if log.is_empty:
        say(f"graphkey: {_NO_PYTHON}", err=True)
    say(f"graphkey: {tally.result(log.lines())}", err=True)


def _by_model(starts: list[Line]) -> list[str]:
    """A line for each start while they are few, and else for each function, the slowest first."""
    groups: dict[object, list[Line]] = {}
    for at, each in enumerate(starts):
        few = len(starts) <= _MOST_LINES
        groups.setdefault(at if few else (each["model"], each["backend"]), []).append(each)
    ordered = list(groups.values())
    if len(ordered) > _MOST_LINES:
        ordered.sort(key=lambda group: -sum(each["seconds"] for each in group))
    lines = []
    for group in ordered[:_MOST_LINES]:
        told = next((each for each in reversed(group) if each["outcome"] != "hit"), group[0])
        outcomes = tally.outcomes(Counter(each["outcome"] for each in group))
        seconds = format_seconds(sum(each["seconds"] for each in group))
        what = told["outcome"] if len(group) == 1 else outcomes
        lines.append(f"{told['model']} ({told['backend']}): {what} in {seconds}: {told['reason']}")
    if rest := ordered[_MOST_LINES:]:
        outcomes = tally.outcomes(Counter(each["outcome"] for group in rest for each in group))
        lines.append(f"{len(rest)} more: {outcomes}")
    return lines
