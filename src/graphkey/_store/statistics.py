"""The counters of starts, summed up for people."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from graphkey._base.places import hub_name
from graphkey._store.counters import Counters
from graphkey._store.entries import Store
from graphkey._store.listing import Footprint, children, list_held, list_orders, small_files
from graphkey._store.manifest import DIGEST_PATTERN, INDEX
from graphkey._store.programs import ProgramList


@dataclass(frozen=True, slots=True)
class ModelStats:
    """The starts of one file, or of one name in memory, on one backend."""

    model: str
    backend: str
    hits: int
    misses: int
    bypasses: int
    miss_reasons: dict[str, int]
    bypass_reasons: dict[str, int]
    seconds_saved: float
    seconds_lost: float


@dataclass(frozen=True, slots=True)
class Stats:
    """`seconds_lost` is what misses, and hits on tiny models, took beyond a start with no cache."""

    directory: str
    entries: int
    size: int
    max_size: int
    hits: int
    misses: int
    bypasses: int
    miss_reasons: dict[str, int]
    bypass_reasons: dict[str, int]
    seconds_saved: float
    seconds_lost: float = 0.0
    models: list[ModelStats] = field(default_factory=list)


def stats(store: Store, max_size: int, program: str | None = None) -> Stats:
    entries = list_held(store)
    if program is not None:
        used = set(ProgramList(store.directory, program).digests())
        entries = [held for held in entries if held.info.key in used]
    others = [*list_orders(store), *small_files(store)] if program is None else []
    overall: dict[str, float] = {}
    by_model: dict[tuple[str, str], dict[str, float]] = {}
    # A read-only cache holds the counts from when it was filled, and the later ones lie aside.
    for directory in dict.fromkeys([store.directory, store.counted_in]):
        _add(overall, Counters(directory, "statistics").totals() if program is None else {})
        for ledger in children(directory.path("ledgers"), re.compile(DIGEST_PATTERN)):
            totals = Counters(directory, ledger.name).totals()
            for model, backend, whose in _subjects(totals):
                if backend and program in (None, whose):
                    _add(by_model.setdefault((model, backend), {}), totals)
                elif program == whose:
                    _add(overall, totals)
    return Stats(
        directory=store.directory.named,
        entries=sum(INDEX not in held.info.components for held in entries),
        size=Footprint(entries).size + sum(size for _, size, _ in others),
        max_size=max_size,
        models=[ModelStats(*about, **_counts(by_model[about])) for about in sorted(by_model)],
        **_counts(overall),
    )


def _add(totals: dict[str, float], more: Mapping[str, float]) -> None:
    for name, count in more.items():
        totals[name] = totals.get(name, 0) + count


def _subjects(totals: Mapping[str, float]) -> Iterator[tuple[str, str, str]]:
    for name in totals:
        if name.startswith("about "):
            with contextlib.suppress(ValueError, TypeError):
                model, backend, *program = map(str, json.loads(name.removeprefix("about ")))
                yield hub_name(model) or model, backend, "".join(program)
                return


def _counts(totals: Mapping[str, float]) -> dict[str, Any]:
    def reasons(*outcomes: str) -> dict[str, int]:
        counts = Counter[str]()
        for kind, _, why in (name.partition(" ") for name in sorted(totals)):
            counts.update({why: int(totals[f"{kind} {why}"])} if kind in outcomes and why else {})
        return dict(+counts)

    return {
        "hits": sum(reasons("hit").values()),
        "misses": sum(reasons("miss", "pending").values()),
        "bypasses": sum(reasons("bypass").values()),
        "miss_reasons": reasons("miss", "pending"),
        "bypass_reasons": reasons("bypass"),
        "seconds_saved": round(totals.get("seconds_saved", 0.0), 3),
        "seconds_lost": round(totals.get("seconds_lost", 0.0), 3),
    }
