"""The counters of starts, summed up for people."""

from dataclasses import dataclass

from graphkey._store.entries import Store
from graphkey._store.listing import Footprint, list_held


@dataclass(frozen=True, slots=True)
class Stats:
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


def stats(store: Store, max_size: int) -> Stats:
    totals = store.statistics.totals()
    entries = list_held(store)

    def reasons(outcome: str) -> dict[str, int]:
        named = (name.partition(" ") for name in sorted(totals))
        return {
            why: int(totals[f"{kind} {why}"]) for kind, _, why in named if kind == outcome and why
        }

    return Stats(
        directory=store.directory.named,
        entries=len(entries),
        size=Footprint(entries).size,
        max_size=max_size,
        hits=sum(reasons("hit").values()),
        misses=sum(reasons("miss").values()),
        bypasses=sum(reasons("bypass").values()),
        miss_reasons=reasons("miss"),
        bypass_reasons=reasons("bypass"),
        seconds_saved=round(totals.get("seconds_saved", 0.0), 3),
    )
