"""Runs the pieces of a model in turn."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphkey._backends.request import check_inputs
from graphkey._cache.compilation import Compilation
from graphkey._cache.result import Result
from graphkey._graph.model import Graph, Value
from graphkey._partition.cutting import Piece


class Code(NamedTuple):
    """A compiled piece. Equal pieces share one."""

    compilation: Compilation
    result: Result
    unsupported: str = ""  # why the backend that was asked for did not compile it


class _Step(NamedTuple):
    run: Callable[[Mapping[str, Any]], dict[str, Any]]
    weights: dict[str, Any]
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    spent: list[Value]  # what no later step reads


class Chain:
    """A model in pieces. `run` takes and gives arrays by name."""

    def __init__(
        self, graph: Graph, pieces: Sequence[tuple[Piece, Code]], fixed: Mapping[Value, Any]
    ) -> None:
        self._inputs = {
            p.value.name: p.value for p in graph.inputs if p.default or p.value not in fixed
        }
        self._required = [name for name, value in self._inputs.items() if value not in fixed]
        self._outputs = {port.value.name: port.value for port in graph.outputs}
        given, wanted = set(self._inputs.values()), set(self._outputs.values())
        self._fixed = {v: array for v, array in fixed.items() if v in given or v in wanted}
        last_reader = {value: piece for piece, _ in pieces for value in piece.inputs}
        maker = {v: code.compilation.backend for piece, code in pieces for v in piece.outputs}
        leaving = wanted | {
            value
            for piece, code in pieces
            for value in piece.inputs
            if maker.get(value) is not code.compilation.backend
        }
        self._steps = []
        for piece, (compilation, result, _) in pieces:
            request, backend = compilation.request, compilation.backend
            ports = dict(zip(request.inputs, piece.inputs, strict=True))
            weights = {
                name: backend.keep(request, fixed[value])
                for name, value in ports.items()
                if value in fixed and value not in given
            }
            inputs = {name: value for name, value in ports.items() if name not in weights}
            outputs = dict(zip(request.outputs, piece.outputs, strict=True))
            spent = [v for v in inputs.values() if last_reader[v] is piece and v not in wanted]
            run = backend._run_keeping if leaving.isdisjoint(piece.outputs) else backend.run
            bound = functools.partial(run, request, result.load())
            self._steps.append(_Step(bound, weights, inputs, outputs, spent))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        check_inputs(inputs, self._required, self._inputs)
        values = self._fixed | {self._inputs[name]: array for name, array in inputs.items()}
        for step in self._steps:
            flowing = {name: values[value] for name, value in step.inputs.items()}
            produced = step.run(step.weights | flowing)
            values |= {value: produced[name] for name, value in step.outputs.items()}
            for value in step.spent:
                del values[value]
        return {name: values[value] for name, value in self._outputs.items()}
