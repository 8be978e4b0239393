"""Entries as `cache ls` and `cache show` print them."""

import re
import time
from collections import defaultdict

from graphkey._base.resources import collector_paused
from graphkey._base.units import format_seconds, format_size
from graphkey._cli.output import say_table
from graphkey._store.listing import EntryInfo
from graphkey._tools.describe import shorten

_LONGEST_SHAPES, _LONGEST_DIFFERENCES = 26, 48
_DIGEST, _KIND = re.compile("[0-9a-f]{16}"), re.compile("^(option config|option|target) ")
_BESIDE_A_SHAPE = re.compile(r"^tensor<|>$| \S+ \S+ \w+_grad$")  # JAX's and PyTorch's


@collector_paused()
def say_entries(entries: list[EntryInfo]) -> None:
    alike: defaultdict[tuple[str, str], list[EntryInfo]] = defaultdict(list)
    for entry in entries:
        alike[entry.model, entry.backend].append(entry)
    differing = {group: _differing(members) for group, members in alike.items()}
    rows = [
        (
            entry.key[:12],
            "(damaged)" if entry.problem else entry.model or "(in memory)",
            entry.backend,
            shorten(_shapes(entry), _LONGEST_SHAPES) or "-",
            format_size(entry.size),
            _ago(entry.last_used),
            format_seconds(entry.compile_seconds),
            _differences(entry, differing[entry.model, entry.backend]),
        )
        for entry in entries
    ]
    titles = (
        "KEY",
        "MODEL",
        "BACKEND",
        "SHAPES",
        "SIZE",
        "LAST USED",
        "COMPILE TIME",
        "DIFFERS IN",
    )
    say_table([titles, *rows])


def say_entry(entry: EntryInfo, path: str) -> None:
    facts = {
        "key": entry.key,
        "from": entry.model or "a model in memory",
        "artifact": path,
        "size": format_size(entry.size),
        "created": _ago(entry.created),
        "last used": _ago(entry.last_used),
        "compile time": format_seconds(entry.compile_seconds),
        "proof": entry.proof,
        "problem": entry.problem,
    }
    parts = [(f"  {name}", text) for name, text in entry.components.items() if text]
    say_table([*(row for row in facts.items() if row[1]), ("its key holds", ""), *parts])


def _differing(entries: list[EntryInfo]) -> list[str]:
    names = dict.fromkeys(name for entry in entries for name in entry.components)
    return [
        name
        for name in names
        if not name.startswith("input ") and name != "target cpu features"
        if len({entry.components.get(name) for entry in entries}) > 1
    ]


def _differences(entry: EntryInfo, names: list[str]) -> str:
    """What people can read comes first. `cache show` has the rest."""
    held = {
        _KIND.sub("", name): entry.components[name] for name in names if name in entry.components
    }
    readable = [f"{name}={text}" for name, text in held.items() if not _DIGEST.search(text)]
    digests = [name for name, text in held.items() if _DIGEST.search(text)]
    return shorten(", ".join(readable + digests), _LONGEST_DIFFERENCES)


def _shapes(entry: EntryInfo) -> str:
    fixed = {
        name.removeprefix("input "): _BESIDE_A_SHAPE.sub("", text)
        for name, text in entry.components.items()
        if name.startswith("input ")
    }
    if len(fixed) > 1 and len(shapes := set(fixed.values())) == 1:
        return shapes.pop()
    return " ".join(f"{name}={shape}" for name, shape in fixed.items())


def _ago(moment: float) -> str:
    return f"{format_seconds(max(0, time.time() - moment))} ago"
