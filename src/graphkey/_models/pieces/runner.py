"""Runs the pieces of a model in turn."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkey._base.errors import UncacheableError, UsageError
from graphkey._base.units import format_shape
from graphkey._models.backends.request import check_inputs
from graphkey._models.caching.served import Served
from graphkey._models.graph.model import Graph, Port, Value
from graphkey._models.pieces.cutting import Piece


class _Step(NamedTuple):
    run: Callable[[Mapping[str, Any]], dict[str, Any]]
    weights: dict[str, Any]
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    spent: list[Value]  # what no later step reads


class PieceRunner:
    """A model in pieces. `run` takes and gives arrays by name."""

    def __init__(
        self, graph: Graph, pieces: Sequence[tuple[Piece, Served]], fixed: Mapping[Value, Any]
    ) -> None:
        self._inputs = {p.value.name: p for p in graph.inputs if p.default or p.value not in fixed}
        self._required = [name for name, port in self._inputs.items() if port.value not in fixed]
        self._outputs = {port.value.name: port.value for port in graph.outputs}
        given, wanted = {port.value for port in self._inputs.values()}, set(self._outputs.values())
        self._fixed = {v: array for v, array in fixed.items() if v in given or v in wanted}
        last_reader = {value: piece for piece, _ in pieces for value in piece.inputs}
        maker = {v: served.backend.registered_name for p, served in pieces for v in p.outputs}
        leaving = wanted | {
            value
            for piece, served in pieces
            for value in piece.inputs
            if maker.get(value) != served.backend.registered_name
        }
        self._steps = []
        for piece, served in pieces:
            request = served.request
            ports = dict(zip(request.inputs, piece.inputs, strict=True))
            weights = {
                name: _kept(served, fixed[value])
                for name, value in ports.items()
                if value in fixed and value not in given
            }
            inputs = {name: value for name, value in ports.items() if name not in weights}
            outputs = dict(zip(request.outputs, piece.outputs, strict=True))
            spent = [v for v in inputs.values() if last_reader[v] is piece and v not in wanted]
            served.load()
            bound = functools.partial(_run_piece, served, leaving.isdisjoint(piece.outputs))
            self._steps.append(_Step(bound, weights, inputs, outputs, spent))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        check_inputs(inputs, self._required, self._inputs)
        for name, array in inputs.items():
            _check_shape(self._inputs[name], array)
        values = self._fixed | {self._inputs[name].value: array for name, array in inputs.items()}
        for step in self._steps:
            flowing = {name: values[value] for name, value in step.inputs.items()}
            produced = step.run(step.weights | flowing)
            values |= {value: produced[name] for name, value in step.outputs.items()}
            for value in step.spent:
                del values[value]
        return {name: values[value] for name, value in self._outputs.items()}


def _run_piece(served: Served, may_stay: bool, inputs: Mapping[str, Any]) -> dict[str, Any]:
    if may_stay:
        with contextlib.suppress(UncacheableError):
            return served.backend.run_piece(served.request, served.load(), inputs)
    return served.run(served.load(), inputs)


def _kept(served: Served, array: Any) -> Any:
    try:
        return served.backend.keep(served.request, array)
    except UncacheableError:
        return array


def _check_shape(port: Port, array: Any) -> None:
    """No piece may ever see an input whose shape alone is used, as that was folded away."""
    declared = port.type.anonymous().shape
    if port.type.kind == "tensor" and declared is not None:
        shape = np.shape(array)
        if len(shape) != len(declared) or any(
            size not in (None, actual) for size, actual in zip(declared, shape, strict=True)
        ):
            raise UsageError(
                f"input {port.value.name!r} is declared as {format_shape(declared)}, "
                f"so it cannot be {format_shape(shape)}."
            )
