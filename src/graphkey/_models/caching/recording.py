"""A model's start as a table of a warm-up manifest."""

import os
from pathlib import Path
from typing import Any

import tomli_w

from graphkey._base.atomic import partial_beside
from graphkey._base.errors import Cause, UncacheableError
from graphkey._base.settings import Settings
from graphkey._core.key import Key
from graphkey._core.recording import RUN_IT_ONCE
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.request import Request
from graphkey._models.caching.key import key_for, tuned
from graphkey._models.caching.snapshot import Snapshot


def table_for(
    request: Request,
    backend: Backend,
    snapshot: Snapshot,
    key: Key,
    settings: Settings,
    folder: Path,
) -> dict[str, Any]:
    """A model that is in memory is written into `folder`."""
    name, options = backend.registered_name, request.options
    options = dict(backend.written_options(options))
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
        "path": request.source.path or "",
        "backends": [name],
        "shapes": [{port: list(shape) for port, shape in shapes.items()}],
        "dims": dims,
        "options": {name: options} if options else {},
    }
    try:
        tomli_w.dumps(table).encode()
    except (TypeError, ValueError) as error:
        raise UncacheableError(
            f"TOML cannot hold its path or options: {error}", Cause.OPTIONS
        ) from error

    # What `warm` will do with the table, to see that it leads to the program's key.
    again, _ = tuned(request._replace(options=backend.parse_options(options)), backend, settings)
    own, made = key.components, key_for(again, backend, snapshot, settings.namespace).components
    if lost := [n for n in own | made if own.get(n) != made.get(n)]:
        raise UncacheableError(
            f"a manifest cannot give its {', '.join(lost)}. {RUN_IT_ONCE}", Cause.OPTIONS
        )
    table["path"] = request.source.path or _written(request, folder / key[:16])
    return {field: value for field, value in table.items() if value not in ({}, [{}])}


def _written(request: Request, folder: Path) -> str:
    suffix = {"openvino": "xml", "paddle": "json"}.get(request.summary.format)
    name = f"model.{suffix or request.summary.format}"
    if not folder.exists():
        (partial := partial_beside(folder)).mkdir(parents=True)
        request.source.copy_to(partial / name)
        if not folder.exists():  # which another of the program's processes may have written
            os.rename(partial, folder)
    return str(folder / name)
