"""`graphkey explain` for a program."""

import time
from collections import Counter

from graphkey._api import Cache
from graphkey._base.errors import UsageError, unknown_name
from graphkey._base.units import format_seconds
from graphkey._cli.output import say, say_json
from graphkey._store.runs import last_runs

_WORDS = {"failed": "failed to compile after a miss"}


def explain_last_run(program: str | None, *, as_json: bool) -> int:
    with Cache()._store() as store:
        runs = last_runs(store.directory) | last_runs(store.counted_in)
    if not runs:
        raise UsageError("no program has used this cache yet. Name a model, or run a program.")
    if program is None:
        program = max(runs, key=lambda name: runs[name][-1]["time"])
    if program not in runs:
        raise unknown_name("program", program, sorted(runs))
    when = runs[program][-1]["time"] / 1e9
    others = [line for line in runs[program] if line["outcome"] != "hit"]
    if as_json:
        starts = [{name: line[name] for name in ("model", "outcome", "reason")} for line in others]
        say_json({"program": program, "time": when, "not_hits": starts})
        return 0
    ago = format_seconds(max(0, time.time() - when))
    say(f"{program} last ran {ago} ago" + (":" if others else ", and every start was a hit."))
    told = Counter((line["model"], line["outcome"], line["reason"]) for line in others)
    for (model, outcome, reason), count in told.items():
        times = f" ({count} times)" if count > 1 else ""
        say(f"  {model}: {_WORDS.get(outcome, outcome)}: {reason}{times}")
    return 0
