"""Writes down a start for `graphkey run --record`, so that `graphkey warm` can repeat it."""

import os
from collections.abc import Mapping
from typing import Any

import tomli_w

from graphkey._backends.registry import BACKENDS, find_backend
from graphkey._backends.request import Request
from graphkey._base import log
from graphkey._base.errors import UncacheableError, one_line
from graphkey._base.settings import KEYED_SETTINGS, RUN_RECORD, Settings
from graphkey._cache.key import Key, key_for, tuned
from graphkey._cache.snapshot import Snapshot

_VARIABLE = "option $"
_RUN_IT_ONCE = "To cache it ahead of time, run the program once where the cache is filled"


def record(
    request: Request,
    backend: str,
    snapshot: Snapshot | None,
    key: Key | None,
    settings: Settings,
    reason: str,
    modes: Mapping[str, Any] = {},
) -> None:
    """Adds a line with the model's table for a manifest, or with why there is none."""
    line: dict[str, Any] = {"model": request.source.name, "backend": backend}
    try:
        if snapshot is None or key is None:
            raise UncacheableError(f"it bypassed the cache: {reason}")
        line["table"] = _table(request, backend, snapshot, key, settings) | dict(modes)
        line["secret"] = [
            name.removeprefix(_VARIABLE)
            for name, text in key.components.items()
            if name.startswith(_VARIABLE) and text.startswith("digest ")
        ]
    except Exception as error:  # the program must start all the same
        line["left_out"] = one_line(error)
    log.append_json(os.environ[RUN_RECORD], line)


def _table(
    request: Request, name: str, snapshot: Snapshot, key: Key, settings: Settings
) -> dict[str, Any]:
    if name not in BACKENDS or "built by" in key.components:
        raise UncacheableError(f"the program builds it by itself. {_RUN_IT_ONCE}")
    if request.source.path is None:
        raise UncacheableError(f"it is not given as a file. {_RUN_IT_ONCE}")
    backend, defaults = find_backend(name), Settings()
    options = dict(backend.written_options(request.options))
    shapes = {n: s for n, s in request.shapes.items() if all(type(size) is int for size in s)}
    dims = {
        was: now
        for port in request.shapes.keys() - shapes.keys()
        for was, now in zip(
            request.summary.input_shapes[port] or (), request.shapes[port], strict=True
        )
        if was != now
    }
    table = {
        "path": request.source.path,
        "backends": [name],
        "shapes": [{port: list(shape) for port, shape in shapes.items()}],
        "dims": dims,
        "options": {name: options} if options else {},
        "settings": {
            setting: getattr(settings, setting)
            for setting in KEYED_SETTINGS
            if getattr(settings, setting) != getattr(defaults, setting)
        },
        "environment": {
            (variable := component.removeprefix(_VARIABLE)): os.environ[variable]
            for component, text in key.components.items()
            if component.startswith(_VARIABLE) and not text.startswith("digest ")
        },
    }
    table = {field: value for field, value in table.items() if value not in ({}, [{}])}
    try:
        tomli_w.dumps(table).encode()
    except (TypeError, ValueError) as error:
        raise UncacheableError(f"TOML cannot hold its path or options: {error}") from error

    # What `warm` will do with the table, to see that it leads to the program's key.
    again = request._replace(options=backend.parse_options(options))
    made = key_for(tuned(again, backend, settings), backend, snapshot, settings.namespace)
    own = key.components
    if lost := [n for n in own | made.components if own.get(n) != made.components.get(n)]:
        raise UncacheableError(f"a manifest cannot give its {', '.join(lost)}. {_RUN_IT_ONCE}")
    return table
