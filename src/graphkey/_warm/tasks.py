"""Reads a warm-up list into what there is to compile."""

from __future__ import annotations

import glob
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphkey._base.errors import UsageError, unknown_name
from graphkey._base.places import HUB
from graphkey._base.settings import KEYED_SETTINGS, read_toml
from graphkey._base.units import parse_shape
from graphkey._core.jit import JITS
from graphkey._models.backends.registry import BACKENDS

_SHARED_KEYS = (
    "backends",
    "shapes",
    "dims",
    "options",
    "incremental",
    "weights",
    "settings",
    "environment",
)


@dataclass(frozen=True)
class Task:
    path: str
    backend: str
    shapes: dict[str, tuple[int, ...]]
    options: dict[str, Any]
    incremental: bool
    weights: str
    dims: dict[str, Any]
    settings: dict[str, Any]
    environment: dict[str, str]
    recorded: bool = False  # `path` is what the compiler `backend` wrote down inside a program
    name: str = ""  # of what it wrote down


def read_list(path: str | os.PathLike[str]) -> list[Task]:
    listing = Path(path).absolute()
    top = read_toml(listing)
    try:
        _check_keys(top, ("model", "models", "graph"))
        models = [*_listed(top.get("model", [])), *_listed(top.get("models", []))]
        graphs = [
            _typed(each, dict, "a graph is a table") for each in _listed(top.get("graph", []))
        ]
        if not (models or graphs):
            raise UsageError("it lists no model. Add a [[model]] table with a path.")
        shared = {name: top[name] for name in _SHARED_KEYS if name in top}
        tables = ({"path": model} if isinstance(model, str) else model for model in models)
        tasks = [task for table in tables for task in _tasks(shared, table, listing.parent)]
        return tasks + [_graph(shared, table, listing.parent) for table in graphs]
    except UsageError as error:
        raise UsageError(f"{os.fspath(path)}: {error}") from None


def tasks_of(table: dict[str, Any], folder: Path) -> list[Task]:
    """Of one table of either kind."""
    return [_graph({}, table, folder)] if "compiler" in table else _tasks({}, table, folder)


def _graph(shared: dict[str, Any], own: dict[str, Any], folder: Path) -> Task:
    for name in own.keys() - set(known := ("compiler", "name", "path", "settings", "environment")):
        raise unknown_name("key", name, known)
    if (compiler := own.get("compiler")) not in JITS.names():
        raise unknown_name("compiler", str(compiler), JITS.names())
    path = str(folder / _typed(own.get("path"), str, "each graph needs a path"))
    surroundings, name = _surroundings(_merged(shared, own)), str(own.get("name", ""))
    return Task(path, compiler, {}, {}, False, "embedded", {}, *surroundings, True, name)


def _surroundings(table: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    settings = _typed(table.get("settings", {}), dict, "settings is a table")
    for name in settings.keys() - {*KEYED_SETTINGS, "program"}:
        raise unknown_name("setting", name, (*KEYED_SETTINGS, "program"))
    environment = _typed(table.get("environment", {}), dict, "environment is a table")
    return settings, {name: str(value) for name, value in environment.items()}


def _tasks(shared: dict[str, Any], own: Any, folder: Path) -> list[Task]:
    _check_keys(_typed(own, dict, "a model is a table"), ("path",))
    table = _merged(shared, own)
    written = os.path.expanduser(_typed(table.get("path"), str, "each model needs a path"))
    # What matches nothing is kept, to fail as one model and not as the whole list.
    matches = (
        [] if (folder / written).exists() else glob.glob(written, root_dir=folder, recursive=True)
    )
    options = _typed(table.get("options", {}), dict, "options is a table for each backend")
    backends = _listed(table.get("backends", "onnxruntime"))
    if not backends:
        raise UsageError("backends is empty. Name one, or leave it out for onnxruntime.")
    for name in (*backends, *options):
        if name not in BACKENDS.names():
            raise unknown_name("backend", str(name), BACKENDS.names())
    shape_sets = [
        {
            name: parse_shape(shape)
            for name, shape in _typed(each, dict, "shapes lists tables").items()
        }
        for each in _listed(table.get("shapes") or {})
    ]
    return [
        Task(
            path if path.startswith(HUB) else str(folder / path),
            backend,
            shapes,
            _flattened(_typed(options.get(backend, {}), dict, f"options.{backend} is a table")),
            _typed(table.get("incremental", False), bool, "incremental is true or false"),
            _typed(table.get("weights", "embedded"), str, "weights is embedded or separate"),
            _typed(table.get("dims", {}), dict, "dims is a table"),
            *_surroundings(table),
        )
        for path in sorted(matches) or [written]
        for shapes in shape_sets
        for backend in backends
    ]


def _merged(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A table adds to the file's table of that name. Shapes are alternatives, so they replace."""
    merged = defaults | own
    for name in defaults.keys() & own.keys() - {"shapes"}:
        if isinstance(defaults[name], dict) and isinstance(own[name], dict):
            merged[name] = _merged(defaults[name], own[name])
    return merged


def _flattened(table: dict[str, Any]) -> dict[str, Any]:
    """TOML reads an unquoted `session.disable_prepacking` as a table within a table."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": item for inner, item in _flattened(value).items()}
        else:
            flat[name] = value
    return flat


def _check_keys(table: dict[str, Any], own_keys: tuple[str, ...]) -> None:
    for name in table:
        if name not in (*own_keys, *_SHARED_KEYS):
            raise unknown_name("key", name, (*own_keys, *_SHARED_KEYS))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _typed(value: Any, kind: type, rule: str) -> Any:
    if not isinstance(value, kind):
        raise UsageError(f"{rule}, not {value!r}.")
    return value
