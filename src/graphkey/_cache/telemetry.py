"""A start as an OpenTelemetry span and metrics. Only a program that uses that imports this."""

import functools
import time
from typing import Any

from graphkey._base import log
from graphkey._base.errors import one_line, printable
from graphkey._cache.events import Event
from graphkey._version import __version__


def trace(event: Event, cause: str) -> None:
    """`cause` is the label of the outcome: few enough to be an attribute of a metric."""
    try:
        tracer, starts, duration, saved = _instruments()
        few = {"model": event.model, "backend": event.backend, "outcome": event.outcome}
        now, fields = time.time_ns(), event._asdict()
        del fields["seconds"]
        tracer.start_span(
            "graphkey.start", attributes=_named(fields), start_time=now - int(event.seconds * 1e9)
        ).end(now)
        attributes = _named(few | {"cause": cause})
        starts.add(1, attributes)
        duration.record(event.seconds, attributes)
        saved.add(event.seconds_saved, attributes)
    except Exception as error:
        log.warn(f"OpenTelemetry failed: {type(error).__name__}: {one_line(error)}")


def _named(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        f"graphkey.{name}": printable(value) if isinstance(value, str) else value
        for name, value in fields.items()
        if value is not None
    }


@functools.cache
def _instruments() -> tuple[Any, Any, Any, Any]:
    """Until the program sets its providers these are proxies, which then follow them."""
    from opentelemetry import metrics, trace

    meter = metrics.get_meter("graphkey", __version__)
    return (
        trace.get_tracer("graphkey", __version__),
        meter.create_counter("graphkey.starts", "{start}", "Models started"),
        meter.create_histogram("graphkey.start.duration", "s", "The time of a start"),
        meter.create_counter("graphkey.time_saved", "s", "The time that hits saved"),
    )
