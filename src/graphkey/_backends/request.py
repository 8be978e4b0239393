"""What a backend is asked to compile."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphkey._base.errors import UsageError, unknown_name
from graphkey._base.units import format_shape, parse_shape
from graphkey._frontends.source import Source
from graphkey._identity.summary import Summary

if TYPE_CHECKING:
    from graphkey._graph.model import Model

ShapesLike = Mapping[str, str | Iterable[int]]


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    """A model to compile, with its options and fixed shapes."""

    options: Any
    shapes: Mapping[str, tuple[int, ...]]
    _source: Source
    _summary: Summary
    _scratch: Path | None = None
    # Replaces the stored artifact by a copy that the given function has changed.
    _amend: Callable[[Callable[[Path], None]], None] | None = None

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
            yield source.path if source.companions else source.path.resolve()
        elif self.shapes or source.companions:
            with self._written(self._model()) as path:
                yield path
        else:
            with self._temporary_folder() as folder:
                path = folder / f"model.{self._summary.format}"
                with path.open("wb") as file:
                    source.main.write_to(file)
                yield path

    def _model(self) -> Model:
        from graphkey._frontends.read import read_model

        model = read_model(self._source)
        model.graph.inputs = [
            replace(
                port, type=replace(port.type, shape=self.shapes[port.value.name], denotations=())
            )
            if port.value.name in self.shapes
            else port
            for port in model.graph.inputs
        ]
        # An annotation of an input would contradict its new shape.
        fixed = {port.value for port in model.graph.inputs if port.value.name in self.shapes}
        model.graph.annotations = [p for p in model.graph.annotations if p.value not in fixed]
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
            yield Path(folder)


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
