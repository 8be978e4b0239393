"""Reads the JSON of an exported program into a graph."""

import json
import re
import struct
from typing import Any

from blake3 import blake3

from graphkey._models.graph.model import (
    MAX_NESTING,
    Attribute,
    Graph,
    Model,
    Node,
    Operator,
    Port,
    Value,
)
from graphkey._models.graph.types import UNKNOWN, ValueType
from graphkey._runtimes.torch.pt2 import effects, trees
from graphkey._runtimes.torch.pt2.archive import DTYPES, STRIDED, Archive, device_name, open_archive
from graphkey._runtimes.torch.pt2.interface import Findings, Input, Interface
from graphkey._runtimes.torch.pt2.symbols import Symbols, compiled
from graphkey.plugin import ModelError, Source

SCHEMA_MAJOR = 8

_KNOWN_FIELDS = frozenset(
    """graph_module opset_version range_constraints schema_version verifiers torch_version
    guards_code graph signature module_call_graph metadata treespec_namedtuple_fields inputs outputs
    nodes tensor_values sym_int_values sym_bool_values sym_float_values is_single_tensor_return
    custom_obj_values target is_hop_single_tensor_return name""".split()
)
_WEIGHT_NAMES = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
    "custom_obj": "custom_obj_name",
}
_MUTATED_NAMES = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}
_Scope = dict[str, Value]


def read_pt2(source: Source) -> Model:
    try:
        archive = open_archive(source)
        if (major := archive.program["schema_version"]["major"]) != SCHEMA_MAJOR:
            raise ModelError(
                f"it is a program of schema version {major!r}; this release reads {SCHEMA_MAJOR}"
            )
        return _Reader(archive).model()
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
        struct.error,
    ) as error:
        raise ModelError("it is a truncated or damaged exported program") from error


class _Reader:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._symbols = Symbols()
        self._operators: dict[Any, Operator] = {}
        self._opsets = {str(name): int(n) for name, n in archive.program["opset_version"].items()}
        self._weights: dict[Any, Node] = {}  # by view, which tied weights share
        self._paths: dict[Node, list[str]] = {}
        self._hints: dict[str, int] = {}
        self._devices: set[str] = set()
        self._dtypes: set[str] = set()
        self._unread = False
        self._obstacle = ""

    def model(self) -> Model:
        program = self._known(self._archive.program)
        module = self._known(program["graph_module"])
        [call] = (entry["signature"] for entry in module["module_call_graph"] if not entry["fqn"])
        leaves = trees.input_leaves(call["in_spec"], call.get("forward_arg_names"))
        saved, graph, scope = self._known(module["graph"]), Graph([], [], []), _Scope()
        inputs, targets = self._inputs(
            module["signature"]["input_specs"], saved, leaves, graph, scope
        )
        self._nodes(saved, graph, scope, 0)
        names = trees.output_names(call["out_spec"])
        self._outputs(module["signature"]["output_specs"], saved, names, graph, scope, targets)

        symbols = self._symbols.names
        ranges = {
            symbols[name]: (limits["min_val"], limits["max_val"])
            for name, limits in program["range_constraints"].items()
            if name in symbols
        }
        ranges = dict(sorted(ranges.items()))
        guards = sorted(self._guard(text, leaves) for text in program.get("guards_code", ()))
        if ranges or guards:
            graph.nodes.insert(0, self._own("require", [], "", ranges=ranges, guards=guards))
        writes = effects.thread_effects(graph)
        interface = Interface(
            inputs, names, ranges, guards, call["in_spec"], call["out_spec"],
            list(call.get("forward_arg_names") or ()), self._obstacle, [], symbols, self._hints,
        )  # fmt: skip
        structure = [inputs, json.loads(call["in_spec"]), json.loads(call["out_spec"])]
        verbatim = blake3(json.dumps([structure, self._unread and program]).encode()).digest()
        return Model(
            "pt2", graph, SCHEMA_MAJOR, self._opsets, unread=self._unread, verbatim=verbatim,
            origin=Findings(interface, self._paths, writes, self._devices, self._dtypes),
        )  # fmt: skip

    def _known(self, fields: Any) -> Any:
        self._unread |= not _KNOWN_FIELDS.issuperset(fields)
        return fields

    def _inputs(
        self, specs: Any, saved: Any, leaves: list[trees.Leaf], graph: Graph, scope: _Scope
    ) -> tuple[list[Input], dict[str, Value]]:
        """The caller's inputs, and all that can be written to, by the names that outputs use."""
        inputs: list[Input] = []
        targets = {}
        for spec, argument in zip(specs, saved["inputs"], strict=True):
            [(kind, fields)], referred = spec.items(), _name_in(argument)
            if kind in _WEIGHT_NAMES:
                path = _text(fields[_WEIGHT_NAMES[kind]])
                targets[path] = scope[referred] = self._weight(path, graph).outputs[0]
            elif kind == "token":
                graph.nodes.append(node := self._own("token", [], referred))
                scope[referred] = node.outputs[0]
            elif not referred:
                [value] = argument.values()
                constant = None if "as_none" in argument else _number(argument, value)
                inputs.append(Input(leaves[len(inputs)].name, "constant", value=constant))
            else:
                inputs.append(given := self._input(leaves[len(inputs)].name, referred, saved))
                shape = given.sizes if given.kind == "tensor" else ()
                port = Port(Value(given.name), ValueType("tensor", given.dtype, shape))
                layout = {"device": given.device, "sizes": given.sizes, "strides": given.strides}
                graph.inputs.append(port)
                graph.nodes.append(node := self._own("input", [port.value], given.name, **layout))
                targets[referred] = scope[referred] = node.outputs[0]
        if len(inputs) != len(leaves):
            raise ValueError("the inputs do not fit their structure")
        return inputs, targets

    def _input(self, name: str, referred: str, saved: Any) -> Input:
        if referred in saved["sym_int_values"]:
            return Input(
                name, "size", "int64", sizes=(self._size(saved["sym_int_values"][referred]),)
            )
        if referred not in saved["tensor_values"]:
            self._obstacle = f"its input {name!r} is neither a tensor nor an integer"
            return Input(name, "tensor")
        meta = saved["tensor_values"][referred]
        if meta["layout"] != STRIDED or meta["dtype"] not in DTYPES:
            self._obstacle = f"its input {name!r} is no plain tensor"
        sizes, strides = (tuple(map(self._size, meta[part])) for part in ("sizes", "strides"))
        return Input(name, "tensor", _dtype(meta), device_name(meta["device"]), sizes, strides)

    def _weight(self, path: str, graph: Graph) -> Node:
        """A weight is one node however many names it has, so that tying shows in the wiring."""
        view = self._archive.views.get(path)
        if (view or path) not in self._weights:
            constant = Value(path, None, self._archive.tensor(path))
            layout = {"device": view.device, "strides": view.strides} if view else {"pickled": 1}
            node = self._weights[view or path] = self._own("weight", [constant], path, **layout)
            graph.nodes.append(node)
            if view is None:
                self._obstacle = f"its weight {path!r} is a pickle"
        node = self._weights[view or path]
        self._paths.setdefault(node, []).append(path)
        return node

    def _outputs(
        self, specs: Any, saved: Any, names: list[str], graph: Graph, scope: _Scope, targets: _Scope
    ) -> None:
        for spec, argument in zip(specs, saved["outputs"], strict=True):
            [(kind, fields)], values = spec.items(), list[Value]()
            template = self._template(argument, scope, values, [], 0)
            if kind in _MUTATED_NAMES:
                graph.nodes.append(
                    self._own("write", [targets[fields[_MUTATED_NAMES[kind]]], *values], "")
                )
            elif kind == "token":
                graph.nodes.append(self._own("require", values, ""))
            else:
                if kind != "user_output":
                    self._obstacle = "it computes gradients"
                name = names[len(graph.outputs)] if kind == "user_output" else kind
                settings = {} if values else {"value": template}
                graph.nodes.append(node := self._own("output", values, name, **settings))
                graph.outputs.append(Port(node.outputs[0], self._type(saved, _name_in(argument))))
        read = {value for node in graph.nodes for value in node.inputs}
        unused = {node for node in self._paths if node.outputs[0] not in read}
        graph.nodes = [node for node in graph.nodes if node not in unused]
        graph.constants = [node.inputs[0] for node in self._paths if node not in unused]

    def _nodes(self, saved: Any, graph: Graph, scope: _Scope, depth: int) -> None:
        for fields in map(self._known, saved["nodes"]):
            node = Node(_UNSET, [], [], _text(fields.get("name") or ""))
            inputs, outputs = list[Value](), list[Value]()
            settings: dict[str, Any] = {}
            subgraphs: dict[str, list[Graph]] = {}
            for position, argument in enumerate(fields["inputs"]):
                name = _text(argument["name"]) or f"argument {position:03}"
                inner = subgraphs.setdefault(name, [])
                if name != "assert_msg":  # it quotes the names of nodes and symbols
                    settings[name] = self._template(argument["arg"], scope, inputs, inner, depth)
            results = [
                self._results(each, saved, node, outputs, graph) for each in fields["outputs"]
            ]
            node.operator = self._operator(_text(fields["target"]), settings, subgraphs, results)
            node.inputs, node.outputs = inputs, outputs
            node.subgraphs = [inner for name in sorted(subgraphs) for inner in subgraphs[name]]
            scope.update((value.name, value) for value in outputs)
            graph.nodes.append(node)

    def _template(
        self, argument: Any, scope: _Scope, values: list[Value], graphs: list[Graph], depth: int
    ) -> Any:
        """An argument with `%` for each value that it refers to. Those are added to `values`."""
        if isinstance(argument, list):
            return [self._template(item, scope, values, graphs, depth) for item in argument]
        if not isinstance(argument, dict):
            return argument
        if "as_graph" in argument:
            graphs.append(self._subgraph(argument["as_graph"]["graph"], depth + 1))
            return "%graph"
        if "as_string_to_argument" in argument:
            named = argument["as_string_to_argument"].items()
            return {
                "dict": [[k, self._template(v, scope, values, graphs, depth)] for k, v in named]
            }
        if referred := _name_in(argument):
            values.append(scope[referred])
            return "%"
        if len(argument) != 1:
            return argument
        [(kind, held)] = argument.items()
        if kind in ("as_int", "as_ints", "as_bool", "as_bools", "as_float", "as_floats"):
            return (
                [_number(argument, n) for n in held]
                if isinstance(held, list)
                else _number(argument, held)
            )
        inner = self._template(held, scope, values, graphs, depth)
        return None if kind == "as_none" else {kind.removeprefix("as_"): inner}

    def _results(
        self, result: Any, saved: Any, node: Node, outputs: list[Value], graph: Graph
    ) -> Any:
        if referred := _name_in(result):
            outputs.append(value := Value(referred, node))
            if (declared := self._type(saved, referred)) != UNKNOWN:
                graph.annotations.append(Port(value, declared))
            return "%"
        [held] = result.values()
        if isinstance(held, list):
            return [self._results(item, saved, node, outputs, graph) for item in held]
        return result

    def _subgraph(self, saved: Any, depth: int) -> Graph:
        if depth > MAX_NESTING:
            raise ModelError(f"its subgraphs are nested past the limit of {MAX_NESTING} levels")
        graph, scope = Graph([], [], []), _Scope()
        for argument in self._known(saved)["inputs"]:
            referred = _name_in(argument)
            graph.inputs.append(
                Port(
                    scope.setdefault(referred, Value(referred)) if referred else Value("%"),
                    self._type(saved, referred),
                )
            )
        self._nodes(saved, graph, scope, depth)
        for argument in saved["outputs"]:
            values: list[Value] = []
            template = self._template(argument, scope, values, [], depth)
            if template != "%":
                graph.nodes.append(node := self._own("output", values, "", value=template))
                values = list(node.outputs)
            graph.outputs.append(Port(values[0]))
        return graph

    def _operator(
        self, target: str, settings: dict[str, Any], subgraphs: dict[str, list[Graph]], results: Any
    ) -> Operator:
        key = json.dumps([target, settings, results])
        if key not in self._operators:
            domain, _, rest = target.removeprefix("torch.ops.").partition(".")
            name, _, overload = rest.partition(".")
            graphs = {name: inner for name, inner in subgraphs.items() if inner}
            attributes = [Attribute(n, "graph", (None,) * len(g), True) for n, g in graphs.items()]
            plain = {n: held for n, held in settings.items() if held not in ("%", "%graph")}
            # Which arguments the inputs are, in their order.
            plain["(inputs)"] = " ".join(
                n for n, held in settings.items() if "%" in json.dumps(held)
            )
            plain |= {} if results == ["%"] else {"(outputs)": results}
            attributes += [
                _attribute(f"{n}*" if n in graphs else n, held) for n, held in plain.items()
            ]
            self._operators[key] = Operator(
                domain, name, self._opsets.get(domain, 0),
                tuple(sorted(attributes, key=lambda attribute: attribute.name)),
                "" if overload == "default" else overload,
                draws=effects.draws(name, settings),
            )  # fmt: skip
        return self._operators[key]

    def _own(self, kind: str, inputs: list[Value], name: str, **settings: Any) -> Node:
        """A node for something that the file says outside its list of nodes."""
        key = json.dumps([kind, settings])
        if key not in self._operators:
            attributes = tuple(_attribute(*pair) for pair in sorted(settings.items()))
            self._operators[key] = Operator("graphkey", kind, 1, attributes)
        node = Node(self._operators[key], inputs, (), name)
        node.outputs = [Value(name, node)]
        return node

    def _type(self, saved: Any, name: str) -> ValueType:
        if (meta := saved["tensor_values"].get(name)) is None:
            return UNKNOWN
        self._devices.add(device_name(meta["device"]))
        self._dtypes.add(_dtype(meta))
        return ValueType("tensor", _dtype(meta), tuple(map(self._size, meta["sizes"])))

    def _size(self, size: Any) -> int | str:
        if "as_int" in size:
            struct.pack("<q", size["as_int"])
            return int(size["as_int"])
        formula = self._symbols.formula(_text(size["as_expr"]["expr_str"]))
        if formula.isidentifier() and (hint := size["as_expr"].get("hint")):
            self._hints[formula] = int(hint["as_int"])
        return formula

    def _guard(self, text: str, leaves: list[trees.Leaf]) -> str:
        inputs = {spelled: f"i{at}" for at, leaf in enumerate(leaves) for spelled in leaf.spellings}
        pattern = "|".join(map(re.escape, sorted(inputs, key=len, reverse=True))) or "$^"
        flat = re.sub(pattern, lambda found: inputs[found[0]], _text(text))
        try:
            compiled(flat)
        except ModelError as error:
            self._obstacle = str(error)
        return flat


_UNSET = Operator("", "", 0)


def _name_in(argument: Any) -> str:
    """The name of the one value that an argument refers to, if it does."""
    while isinstance(argument, dict) and "as_graph" not in argument:
        if name := argument.get("as_name") or argument.get("name"):
            return _text(name)
        if len(argument) != 1 or "as_string_to_argument" in argument:
            break
        [argument] = argument.values()
    return ""


def _number(argument: Any, value: Any) -> Any:
    """torch writes infinities and NaN as text."""
    return float(value) if "as_float" in argument or "as_floats" in argument else value


def _dtype(meta: Any) -> str:
    return DTYPES.get(meta["dtype"], f"torch type {int(meta['dtype'])}")


def _text(value: Any) -> str:
    """JSON can hold anything where a name belongs, half a surrogate pair included."""
    return str.encode(value).decode()


def _attribute(name: str, value: Any) -> Attribute:
    items = value if (is_list := isinstance(value, list | tuple)) else [value]
    if all(type(item) is int and abs(item) < 2**63 for item in items):
        return Attribute(name, "int", tuple(items), is_list)
    if all(type(item) is float for item in items):
        bits = struct.unpack(f"<{len(items)}q", struct.pack(f"<{len(items)}d", *items))
        return Attribute(name, "float64", bits, is_list)
    text = value if isinstance(value, str) and name in ("(inputs)", "device") else json.dumps(value)
    return Attribute(name, "bytes", (text.encode(),))
