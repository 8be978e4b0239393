"""What a backend is asked to compile."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from graphkey._base.errors import UsageError, unknown_name
from graphkey._base.paths import as_path
from graphkey._base.units import format_shape, parse_shape
from graphkey._frontends.source import Source
from graphkey._identity.summary import Summary

if TYPE_CHECKING:
    from pathlib import Path

    from graphkey._graph.model import Model

ShapesLike = Mapping[str, str | Iterable[int]]
Amend = Callable[[Callable[["Path"], None]], None]
"""Replaces the stored artifact by a copy that the given function has changed."""


class Request:
    """A model to compile, with its options and fixed shapes."""

    def __init__(
        self,
        options: Any,
        shapes: Mapping[str, tuple[int, ...]],
        source: Source,
        summary: Summary,
        *,
        scratch: Path | None = None,
        amend: Amend | None = None,
    ) -> None:
        self.options = options
        self.shapes = shapes
        self._source = source
        self._summary = summary
        self._scratch = scratch
        self._amend = amend

    @property
    def inputs(self) -> list[str]:
        """The names of the inputs that have no default, in order."""
        optional = set(self._summary.optional_inputs)
        return [name for name in self._summary.input_shapes if name not in optional]

    @property
    def outputs(self) -> list[str]:
        return self._summary.outputs

    @contextlib.contextmanager
    def model_file(self) -> Iterator[Path]:
        """The model as a file, with `shapes` fixed. It may be the user's own: only read it."""
        source = self._source
        if source.path and not self.shapes:
            # A link can be pointed elsewhere during a compile, but companions lie beside the link.
            yield as_path(source.path if source.companions else os.path.realpath(source.path))
        elif self.shapes or source.companions:
            with self._written(self._model()) as path:
                yield path
        else:
            with self._temporary_folder() as folder:
                path = folder / f"model.{self._summary.format}"
                source.main.copy_to(path)
                yield path

    def _model(self) -> Model:
        from graphkey._frontends.read import read_model

        model = read_model(self._source)
        model.graph.fix_shapes(self.shapes)
        return model

    @contextlib.contextmanager
    def _written(self, model: Model) -> Iterator[Path]:
        from graphkey._frontends.onnx.writer import save

        with self._temporary_folder() as folder:
            save(model, folder / "model.onnx", durable=False)
            yield folder / "model.onnx"

    @contextlib.contextmanager
    def _temporary_folder(self) -> Iterator[Path]:
        import tempfile

        with tempfile.TemporaryDirectory(
            prefix="graphkey-", dir=self._scratch, ignore_cleanup_errors=True
        ) as folder:
            yield as_path(folder)


def check_inputs(given: Collection[str], required: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise unknown_name("input", name, known)
    for name in required:
        if name not in given:
            raise UsageError(f"the input {name!r} is missing.")


def checked_shapes(shapes: ShapesLike | None, summary: Summary) -> dict[str, tuple[int, ...]]:
    if shapes is not None and not isinstance(shapes, Mapping):
        raise UsageError("shapes maps input names to shapes, as in {'x': [1, 3, 224, 224]}.")
    checked = {}
    for name, given in (shapes or {}).items():
        if name not in summary.input_shapes:
            raise unknown_name("input", str(name), summary.input_shapes)
        shape = checked[name] = parse_shape(given)
        declared = summary.input_shapes[name]
        if declared is not None and (
            len(declared) != len(shape)
            or any(
                isinstance(fixed, int) and fixed >= 0 and fixed != size
                for fixed, size in zip(declared, shape, strict=True)
            )
        ):
            raise UsageError(
                f"input {name!r} is declared as {format_shape(declared)}, "
                f"so it cannot be {format_shape(shape)}."
            )
    return dict(sorted(checked.items()))
