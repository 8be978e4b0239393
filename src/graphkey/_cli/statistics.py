"""`cache stats`, for people and for Prometheus."""

from collections.abc import Iterable, Iterator

from graphkey._base.errors import printable
from graphkey._base.units import format_seconds, format_size
from graphkey._cli.output import say, say_table
from graphkey._store.statistics import ModelStats, Stats

_MISSES = {
    "new": "a model not seen before",
    "architecture": "another architecture under a known name",
    "weights": "other weights",
    "interface": "other input or output names",
    "names": "other names inside the graph",
    "sharing": "constants shared in another way",
    "shapes": "other shapes",
    "options": "other options",
    "backend": "another backend",
    "version": "another version of the runtime",
    "target": "other hardware",
    "namespace": "another namespace",
    "revision": "an older entry could have been wrong",
    "refresh": "the refresh setting",
    "operators": "the program's own operators changed",
    "backward": "a backward graph was new",
    "source": "code that ran during the compile changed",
    "toolchain": "another compiler",
    "evicted": "evicted to make room",
    "removed": "removed by hand",
    "damaged": "the entry was damaged",
    "failed verification": "the entry differed from a fresh compile",
    "unsigned": "the entry had no signature",
}
_BYPASSES = {
    "disabled": "the cache is disabled",
    "read-only": "missed in a read-only cache",
    "no access": "no permission to read the cache",
    "unsafe": "others can write to the cache",
    "storage": "the cache could not be written",
    "options": "options that cannot be cached",
    "code": "code that cannot be followed",
    "state": "it depends on its process",
    "step": "a step that direct mode does not cover",
    "hardware": "a device that is not supported",
    "toolchain": "a compiler that is missing or cannot be described",
    "version": "a release that is not supported",
    "ranks": "ranks that compile together",
    "runtime": "the runtime cannot save or load it",
    "settings": "a wrong setting",
    "unreadable": "graphkey cannot read the model",
    "unsavable": "the runtime cannot save the model",
    "failed proof": "saving changed the model",
    "not loaded": "the entry did not load",
    "no gain": "an entry would gain nothing",
    "too large": "larger than the size limit",
    "crowded": "the models do not fit together",
    "memory": "too little memory",
}
_MOST_MODELS = 20

Sample = tuple[dict[str, str], float]


def say_stats(found: Stats) -> None:
    limit = format_size(found.max_size) if found.max_size else "no limit"
    say_table(
        [
            ("directory", found.directory),
            ("entries", f"{found.entries} ({format_size(found.size)} of {limit})"),
            ("hits", found.hits),
            ("misses", found.misses),
            *((f"  {_MISSES.get(why, why)}", n) for why, n in found.miss_reasons.items()),
            ("bypasses", found.bypasses),
            *((f"  {_BYPASSES.get(why, why)}", n) for why, n in found.bypass_reasons.items()),
            ("time saved", f"{format_seconds(found.seconds_saved)}, against no cache at all"),
            ("time lost", format_seconds(found.seconds_lost)),
        ]
    )
    if models := sorted(found.models, key=lambda m: -(m.hits + m.misses + m.bypasses)):
        rows = [
            (m.model, m.backend, m.hits, m.misses, m.bypasses, format_seconds(m.seconds_saved))
            for m in models[:_MOST_MODELS]
        ]
        say()
        say_table([("MODEL", "BACKEND", "HITS", "MISSES", "BYPASSES", "SAVED"), *rows])
    if len(models) > _MOST_MODELS:
        say(f"and {len(models) - _MOST_MODELS} more, which --json lists")


def prometheus_text(found: Stats) -> str:
    from prometheus_client import CollectorRegistry, generate_latest
    from prometheus_client.core import Metric

    models = [
        ({"model": printable(m.model), "backend": printable(m.backend)}, m) for m in found.models
    ]
    metrics: list[tuple[str, str, Iterable[Sample]]] = [
        ("entries", "Entries in the cache.", [({}, found.entries)]),
        ("size_bytes", "The size of the entries.", [({}, found.size)]),
        ("max_size_bytes", "The size limit; 0 is none.", [({}, found.max_size)]),
        ("hits_total", "Starts that were hits.", [({}, found.hits)]),
        ("misses_total", "Starts that compiled.", _by_reason(found.miss_reasons)),
        ("bypasses_total", "Starts that went around the cache.", _by_reason(found.bypass_reasons)),
        (
            "saved_seconds_total",
            "Time that hits saved, against no cache at all.",
            [({}, found.seconds_saved)],
        ),
        ("lost_seconds_total", "Time that the cache added.", [({}, found.seconds_lost)]),
        ("model_starts_total", "Starts of each model.", [s for m in models for s in _outcomes(*m)]),
        (
            "model_saved_seconds_total",
            "Time saved on each model, against no cache at all.",
            [(a, m.seconds_saved) for a, m in models],
        ),
    ]

    class Counts:
        def collect(self) -> Iterator[Metric]:
            for name, meaning, samples in metrics:
                kind = "counter" if name.endswith("_total") else "gauge"
                metric = Metric(f"graphkey_{name.removesuffix('_total')}", meaning, kind)
                for labels, value in samples:
                    metric.add_sample(f"graphkey_{name}", labels, value)
                yield metric

    (registry := CollectorRegistry()).register(Counts())
    return generate_latest(registry).decode()


def _by_reason(counts: dict[str, int]) -> list[Sample]:
    return [({"reason": printable(reason)}, count) for reason, count in counts.items()]


def _outcomes(labels: dict[str, str], model: ModelStats) -> Iterator[Sample]:
    for outcome, count in (("hit", model.hits), ("miss", model.misses), ("bypass", model.bypasses)):
        yield labels | {"outcome": outcome}, count
