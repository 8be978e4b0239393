"""Reads the JSON of a Paddle program into a graph."""

from __future__ import annotations

import json
import struct
from collections import ChainMap
from dataclasses import replace
from typing import Any

from graphkey._base.digest import content_digests, encode
from graphkey._models.graph.model import (
    ABSENT,
    MAX_NESTING,
    Attribute,
    Graph,
    Model,
    Node,
    Operator,
    Port,
    Value,
)
from graphkey._models.graph.tensor import Tensor
from graphkey._models.graph.types import ValueType
from graphkey._runtimes.paddle.effects import thread_effects
from graphkey._runtimes.paddle.parameters import DTYPES, read_parameters
from graphkey.plugin import ModelError, Source

# Paddle 3.0 writes version 1, and 3.3 version 4.
VERSIONS = range(1, 5)
MAX_PROGRAM_BYTES = 1024**3

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf"}
_KNOWN_KEYS = frozenset({"#", "A", "I", "O", "OA", "DA", "QA", "regions"})
# Where an operator came from, and whether it trains: neither changes what it computes.
_IGNORED = frozenset({"struct_name", "op_callstack", "stop_gradient", "trainable", "persistable"})
_RANDOM = frozenset(
    """bernoulli binomial dirichlet exponential_ gaussian gumbel_softmax multinomial poisson randint
    randperm rrelu standard_gamma truncated_gaussian_random uniform""".split()
)
_KINDS = {
    "0.a_bool": "int",
    "0.a_i32": "int",
    "0.a_i64": "int",
    "0.a_f32": "float64",
    "0.a_f64": "float64",
}


def read_paddle(source: Source) -> Model:
    if source.main.size > MAX_PROGRAM_BYTES:
        raise ModelError("it is a Paddle program past the limit of 1 GiB")
    try:
        document = json.loads(source.main.whole())
        version = document["base_code"]["version"]
        if type(version) is not int or version not in VERSIONS:
            raise ModelError(
                f"it is a Paddle program of version {version!r}, which is not supported. "
                f"This release reads versions {VERSIONS[0]} to {VERSIONS[-1]} (Paddle 3.0 to 3.3)"
            )
        reader = _Reader(version)
        [region] = document["program"]["regions"]
        [block] = region["blocks"]
        graph = reader.block(block, ChainMap({0: ABSENT}), 0)
        reader.bind_parameters(source)
    except (
        ValueError,
        OverflowError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        struct.error,
    ) as error:
        raise ModelError("it is a truncated or damaged Paddle program") from error
    graph.constants = list(reader.parameters.values())
    thread_effects(graph)
    verbatim = content_digests([source.main])[0] if reader.unread else b""
    return Model("paddle", graph, version, {}, unread=reader.unread, verbatim=verbatim)


def parameter_name(op: Any) -> str | None:
    if op["#"] == "p":
        return _text(op["A"][3])
    if op["#"] in ("0.parameter", "1.data"):
        named = {item["N"]: item["AT"].get("D") for item in op["A"] + op.get("OA", [])}
        if op["#"] == "0.parameter" or any(flag["D"] for flag in named.get("persistable", ())):
            return _text(named.get("parameter_name") or named["name"])
    return None


def is_saved(parameter: str) -> bool:
    """Paddle lists the dropout state of its recurrent layers as a parameter, and saves none."""
    return "__non_persistable" not in parameter


class _Reader:
    def __init__(self, version: int) -> None:
        self.parameters: dict[str, Value] = {}
        self.unread = False
        self._version = version
        self._declared: dict[str, ValueType] = {}
        self._operators: dict[tuple[str, str], Operator] = {}
        self._types: dict[str, ValueType] = {}

    def bind_parameters(self, source: Source) -> None:
        saved = list(filter(is_saved, self.parameters))
        for name in self.parameters.keys() - set(saved):
            self.parameters[name].tensor = Tensor.of_bytes(self._declared[name].dtype, (0,), b"")
        if not saved:
            return
        file = source.sibling(".pdiparams", "parameters")
        for name, tensor in read_parameters(file, saved).items():
            declared = self._declared[name]
            sizes = declared.shape or ()
            if (declared.dtype, len(sizes)) != (tensor.dtype, len(tensor.shape)) or any(
                size not in (None, stored) for size, stored in zip(sizes, tensor.shape, strict=True)
            ):
                raise ModelError(
                    f"its parameter file is another program's: {name!r} is {declared}, "
                    f"but the file holds {tensor.type}"
                )
            self.parameters[name].tensor = tensor

    def block(self, block: Any, outer: ChainMap[int, Value], depth: int) -> Graph:
        if depth > MAX_NESTING:
            raise ModelError(f"its blocks are nested past the limit of {MAX_NESTING} levels")
        scope, graph = outer.new_child(), Graph([], [], [])
        for argument in block["args"] + block.get("kwargs", []):
            value = self._define(scope, argument["#"], Value(f"%{argument['#']}"))
            graph.inputs.append(Port(value, self._type(argument["TT"])))
        self.unread |= bool(block.get("kwargs"))
        fetched: list[tuple[int, Node]] = []
        for op in block["ops"]:
            self.unread |= not _KNOWN_KEYS.issuperset(op) or bool(op.get("DA") or op.get("QA"))
            results = op["O"] if isinstance(op["O"], list) else [op["O"]]
            if (name := parameter_name(op)) is not None:
                self._declared[name] = self._type(results[0]["TT"])
                self._define(scope, results[0]["%"], self.parameters.setdefault(name, Value(name)))
                continue
            inputs = [self._find(scope, operand["%"]) for operand in op["I"]]
            if op["#"] == "2.yield":
                graph.outputs = [Port(value) for value in inputs]
            elif op["#"] in ("1.data", "1.feed") and depth == 0:
                value = self._define(scope, results[0]["%"], Value(_text(_setting(op, "name"))))
                graph.inputs.append(Port(value, self._type(results[0]["TT"])))
            elif op["#"] in ("1.fetch", "0.shadow_output") and depth == 0:
                # One node for both spellings. It also lets a value be fetched under two names.
                node = Node(Operator("graphkey", "output", 1), inputs, ())
                node.outputs = [
                    Value(_text(_setting(op, "name") or _setting(op, "output_name")), node)
                ]
                graph.nodes.append(node)
                fetched.append((int(_setting(op, "col") or 0), node))
            else:
                graph.nodes.append(self._node(op, inputs, results, scope, graph, depth))
        if fetched:
            graph.outputs = [
                Port(node.outputs[0]) for _, node in sorted(fetched, key=lambda pair: pair[0])
            ]
        elif depth == 0 and not graph.outputs:
            # A program that is still being built names no outputs, so what nothing reads is one.
            read = {value for each in graph.walk() for node in each.nodes for value in node.inputs}
            read.update(port.value for each in graph.walk() for port in each.outputs)
            ends = [value for node in graph.nodes for value in node.outputs if value not in read]
            graph.outputs = [Port(value) for value in ends if value is not ABSENT]
            for index, port in enumerate(graph.outputs):
                port.value.name = f"output_{index}"
        return graph

    def _node(
        self,
        op: Any,
        inputs: list[Value],
        results: Any,
        scope: ChainMap[int, Value],
        graph: Graph,
        depth: int,
    ) -> Node:
        node = Node(self._operator(op), inputs, (), _text(_setting(op, "struct_name") or ""))
        if regions := op.get("regions"):
            node.subgraphs = [
                self.block(b, scope, depth + 1) for region in regions for b in region["blocks"]
            ]
            blocks = [
                Attribute(f"region {index:03}", "graph", (None,) * len(region["blocks"]), True)
                for index, region in enumerate(regions)
            ]
            listed = sorted([*node.operator.attributes, *blocks], key=lambda item: item.name)
            node.operator = replace(node.operator, attributes=tuple(listed))
        outputs = node.outputs = []
        for result in results:
            value = (
                self._define(scope, result["%"], Value(f"%{result['%']}", node))
                if result["%"]
                else ABSENT
            )
            outputs.append(value)
            if value is not ABSENT:
                graph.annotations.append(Port(value, self._type(result["TT"])))
        return node

    def _define(self, scope: ChainMap[int, Value], number: int, value: Value) -> Value:
        if type(number) is not int or number in scope.maps[0]:
            raise ModelError(f"the value %{number} is defined twice, or is no value")
        scope[number] = value
        return value

    def _find(self, scope: ChainMap[int, Value], number: int) -> Value:
        for values in scope.maps:
            if number in values:
                return values[number]
        raise ModelError(f"the value %{number} is used but never defined")

    def _operator(self, op: Any) -> Operator:
        listed = [item for item in op["A"] + op.get("OA", []) if item["N"] not in _IGNORED]
        key = (op["#"], repr(listed))
        if key not in self._operators:
            dialect, _, name = _text(op["#"]).partition(".")
            attributes = sorted(
                (_attribute(_text(item["N"]), item["AT"]) for item in listed), key=lambda a: a.name
            )
            seeded = _setting(op, "seed") is not None and not _setting(op, "is_test")
            self._operators[key] = Operator(
                _DIALECTS.get(dialect, dialect), name, self._version, tuple(attributes),
                draws=name in _RANDOM or seeded,
            )  # fmt: skip
        return self._operators[key]

    def _type(self, declared: Any) -> ValueType:
        key = repr(declared)
        if key not in self._types:
            self._types[key] = ValueType("opaque", json.dumps(declared, sort_keys=True))
            if declared and declared["#"] == "0.t_dtensor" and declared["D"][0]["#"] in DTYPES:
                element, sizes, *storage = declared["D"]
                struct.pack(f"<{len(sizes)}q", *sizes)
                shape = tuple(None if size < 0 else int(size) for size in sizes)
                unusual = (
                    () if storage == ["NCHW", [], 0] else (json.dumps(storage), *[""] * len(shape))
                )
                self._types[key] = ValueType("tensor", DTYPES[element["#"]], shape, None, unusual)
        return self._types[key]


def _text(value: Any) -> str:
    """JSON can hold anything where a name belongs, half a surrogate pair included."""
    return str.encode(value).decode()


def _setting(op: Any, name: str) -> Any:
    return next((item["AT"].get("D") for item in op["A"] if item["N"] == name), None)


def _attribute(name: str, given: Any) -> Attribute:
    is_list = given["#"] in ("0.a_array", "1.a_intarray")
    if given["#"] == "1.a_intarray":
        items = [{"#": "0.a_i64", "D": number} for number in given["D"]]
    else:
        items = given["D"] if is_list else [given]
    kinds = {_KINDS.get(item["#"]) if "D" in item else None for item in items}
    if kinds <= {"int"} or kinds == {"float64"}:
        kind, code = ("float64", "d") if kinds == {"float64"} else ("int", "q")
        packed = struct.pack(f"<{len(items)}{code}", *(item["D"] for item in items))
        return Attribute(name, kind, struct.unpack(f"<{len(items)}q", packed), is_list)
    # Places, scalars, infinities and all that is newer than this release count as their JSON.
    is_text = given["#"] in ("0.a_str", "1.a_dtype") and isinstance(given["D"], str)
    return Attribute(
        name, "bytes", (encode(given["D"] if is_text else json.dumps(given, sort_keys=True)),)
    )
