"""Reads OpenVINO's IR into a graph. docs/openvino.md says what counts in its digests."""

import itertools
import json
import re
from collections.abc import Iterable
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from graphkey._base.blob import Stored
from graphkey._base.digest import encode, tagged
from graphkey._models.formats.source import LFS_POINTER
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
from graphkey._models.graph.tensor import Tensor, dense_tensor
from graphkey._models.graph.types import ValueType
from graphkey.plugin import ModelError, Source

VERSIONS = ("10", "11")
MAX_XML_BYTES = 256 * 1024**2

# Layers name an element type in one way, and their ports in another.
_DTYPES = {
    "boolean": "bool", "bf16": "bfloat16",
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
}  # fmt: skip
# The layers that a layer was made from, for profiles; and the release that saved the file.
_IGNORED = ("fused_names", "OpenVINO Runtime")
_RANDOM = ("RandomUniform", "Multinomial")
Place = tuple[str, str]  # a layer's id, and one of its ports


def read_ir(source: Source) -> Model:
    if source.main.size > MAX_XML_BYTES:
        raise ModelError("it is an OpenVINO model whose XML is past the limit of 256 MiB")
    try:
        net = ElementTree.fromstring(source.main.whole())
        if net.tag != "net" or net.get("version") not in VERSIONS:
            raise ModelError(
                f"it is an OpenVINO model of IR version {net.get('version')}, which is not "
                f"supported. This release reads versions {' and '.join(VERSIONS)}"
            )
        reader = _Reader(source)
        graph = reader.graph(net, 0)
        about = [
            net.attrib,
            [_content(part) for part in net if part.tag not in ("layers", "edges")],
        ]
    except (ElementTree.ParseError, LookupError, ValueError, RecursionError) as error:
        raise ModelError(f"it is a truncated or damaged OpenVINO model ({error})") from error
    verbatim = tagged(
        "openvino",
        about=_text(about),
        names=_text(reader.port_names),
        unsaved=source.sibling(".unsaved").whole() if source.original is not None else b"",
    )
    return Model("openvino", graph, int(net.attrib["version"]), {}, verbatim=verbatim)


class _Reader:
    def __init__(self, source: Source) -> None:
        self.port_names: list[Any] = []  # all that a compiled model shows of them
        self._source = source
        self._constants = itertools.count()
        self._operators: dict[bytes, Operator] = {}
        self._names: set[str] = set()
        self._weights: Stored | None = None

    def graph(self, net: Element, depth: int) -> Graph:
        if depth > MAX_NESTING:
            raise ModelError(f"its subgraphs are nested past the limit of {MAX_NESTING} levels")
        listed = net.findall("layers/layer")
        layers = {layer.attrib["id"]: layer for layer in listed}
        edges = [edge.attrib for edge in net.iterfind("edges/edge")]
        feeds = {(e["to-layer"], e["to-port"]): (e["from-layer"], e["from-port"]) for e in edges}
        if len(layers) < len(listed) or len(feeds) < len(edges):
            raise ValueError("a layer's id or an edge is given twice")
        graph = Graph([], [], [], name=net.get("name", ""))
        values: dict[Place, Value] = {}
        nodes: dict[str, Node] = {}
        sinks: list[Value] = []
        for number, layer in layers.items():
            outputs = []
            for port in layer.iterfind("output/port"):
                outputs.append(Value(self._name(port.get("names", ""), layer)))
                values[number, port.attrib["id"]] = outputs[-1]
                if layer.attrib["type"] not in ("Parameter", "Const"):
                    graph.annotations.append(Port(outputs[-1], _port_type(port)))
            if layer.attrib["type"] == "Result" or not outputs:
                outputs = [Value(self._name("", layer))]
            if node := self._layer(layer, outputs, graph, depth):
                nodes[number] = node
            if layer.attrib["type"] == "Assign":
                sinks += outputs
        for number, node in nodes.items():
            ports = layers[number].iterfind("input/port")
            node.inputs = [*node.inputs, *(values[feeds[number, p.attrib["id"]]] for p in ports)]
        graph.nodes = list(nodes.values())
        results = [(n, layer) for n, layer in layers.items() if layer.attrib["type"] == "Result"]
        if not results:
            raise ValueError("a graph has no Result layer")
        for number, layer in results:
            [port], node = layer.findall("input/port"), nodes[number]
            graph.outputs.append(Port(node.outputs[0], _port_type(port)))
            if not depth:
                self._name_output(node, layer, layers, feeds[number, port.attrib["id"]])
        # No output reads what is assigned to a variable, so the first is made to depend on it.
        first = nodes[results[0][0]]
        first.inputs = [*first.inputs, *sinks]
        return graph

    def _layer(self, layer: Element, outputs: list[Value], graph: Graph, depth: int) -> Node | None:
        kind, data = layer.attrib["type"], layer.find("data")
        settings = dict(data.attrib) if data is not None else {}
        bodies = [part for part in layer if part.tag.endswith("body")]
        inputs: list[Value] = []
        if kind in ("Parameter", "Const"):
            dtype, shape = _dtype(settings.pop("element_type")), _shape(settings.pop("shape"))
            rest = _rest(layer)
            [held] = outputs
            if kind == "Parameter":
                graph.inputs.append(Port(held, ValueType("tensor", dtype, shape)))
                names = [layer.get("name"), [p.get("names") for p in layer.iterfind("output/port")]]
                self.port_names.append([None if depth else names, settings, rest])
                return None
            place = int(settings.pop("offset")), int(settings.pop("size"))
            if settings or rest:  # they mark the constant, which a node then stands for
                held = Value(self._name("", layer))
            held.tensor = self._tensor(held.name, dtype, shape, *place)
            graph.constants.append(held)
            if held is outputs[0]:
                return None
            inputs = [held]
        subgraphs = [self.graph(body, depth + 1) for body in sorted(bodies, key=lambda b: b.tag)]
        operator = self._operator(layer, settings, bodies)
        node = Node(operator, inputs, outputs, layer.get("name", ""), subgraphs)
        for value in outputs:
            value.producer = node
        return node

    def _operator(self, layer: Element, data: dict[str, str], bodies: list[Element]) -> Operator:
        kind, opset = layer.attrib["type"], layer.get("version", "")
        texts = data | {f"<{name}>": _text(part).decode() for name, part in _rest(layer).items()}
        if bodies:
            # Port maps go by ids, so those count, with all that a body holds beside its graph.
            ends = ("Parameter", "Result")
            for body in bodies:
                ids = [x.get("id") for x in body.iterfind("layers/layer") if x.get("type") in ends]
                others = [_content(part) for part in body if part.tag not in ("layers", "edges")]
                texts[f"<{body.tag} ends>"] = _text([ids, others]).decode()
            ports = [port.get("id") for port in layer.iterfind("*/port")]
            texts["<ports>"] = _text(ports).decode()
        key = _text([kind, opset, texts])
        if key not in self._operators:
            attributes = [Attribute(name, "bytes", (encode(text),)) for name, text in texts.items()]
            attributes += [Attribute(body.tag, "graph", (None,)) for body in bodies]
            numbered = re.fullmatch(r"opset([1-9][0-9]{0,3})", opset)
            self._operators[key] = Operator(
                "" if numbered else opset or "unversioned",
                kind,
                int(numbered[1]) if numbered else 0,
                tuple(sorted(attributes, key=lambda attribute: attribute.name)),
                draws=kind in _RANDOM,
            )
        return self._operators[key]

    def _tensor(self, name: str, dtype: str, shape: Any, offset: int, size: int) -> Tensor:
        if shape is None or not all(isinstance(each, int) for each in shape):
            raise ValueError(f"the constant {name!r} has no fixed shape")
        own = f".{next(self._constants)}"
        if self._source.holds(own):
            return dense_tensor(dtype, shape, self._source.sibling(own))
        weights = self._weights = self._weights or self._source.sibling(".bin", "weights")
        if not 0 <= offset <= offset + size <= weights.size:
            if weights.read(0, min(weights.size, len(LFS_POINTER))) == LFS_POINTER:
                raise ModelError("its .bin file is a Git LFS pointer. Run `git lfs pull`")
            raise ModelError(f"its .bin file is too short to hold the constant {name!r}")
        return dense_tensor(dtype, shape, weights.slice(offset, size))

    def _name_output(
        self, node: Node, layer: Element, layers: dict[str, Element], at: Place
    ) -> None:
        producer = layers[at[0]]
        [port] = (each for each in producer.iterfind("output/port") if each.get("id") == at[1])
        names = layer.get("output_names") or port.get("names", "")
        self.port_names.append([layer.get("name"), names, producer.get("name"), port.get("names")])
        if node.inputs[0].name == _first_name(names) and node.inputs[0].producer:
            # People know the output by this name, so the inner value gives it up.
            node.inputs[0].name, node.outputs[0].name = node.outputs[0].name, node.inputs[0].name
        elif names:
            node.outputs[0].name = self._name(names, layer)

    def _name(self, names: str, layer: Element) -> str:
        wanted = name = _first_name(names) or layer.get("name") or layer.attrib["type"]
        while name in self._names:
            name = f"{wanted}:{len(self._names)}" if name == wanted else name + "'"
        self._names.add(name)
        return name


def _first_name(names: str) -> str:
    """A tensor can have several, and a converter's are often numbers."""
    each = [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", names)]
    return min(each, key=lambda name: (name.isdigit(), name))


def _rest(layer: Element) -> dict[str, Any]:
    """All of a layer but its names, data, bodies and the types of its ports."""
    parts: Iterable[tuple[str, Element]] = itertools.chain(
        (
            (part.tag, part)
            for part in layer
            if part.tag not in ("input", "output") and not part.tag.endswith("body")
            if part.tag != "data" or len(part)
        ),
        (
            (f"{side} {at} {part.tag}", part)
            for side in ("input", "output")
            for at, port in enumerate(layer.iterfind(f"{side}/port"))
            for part in port
            if part.tag != "dim"
        ),
    )
    rest: dict[str, Any] = {}
    for name, part in parts:
        if (content := _content(part))[1:] != [{}, "", []]:
            rest.setdefault(name, []).append(content[1:])
    return rest


def _content(element: Element) -> list[Any]:
    inner = [_content(part) for part in element if part.get("name") not in _IGNORED]
    return [element.tag, element.attrib, (element.text or "").strip(), inner]


def _text(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def _dtype(name: str) -> str:
    return _DTYPES.get(name.lower(), name.lower())


def _shape(text: str) -> tuple[int | str | None, ...] | None:
    """A size with bounds, such as 1..512, stays as that text."""
    if text == "...":
        return None
    sizes = [size.strip() for size in text.split(",")] if text.strip() else []
    return tuple(int(s) if s.isdigit() else None if s in ("?", "-1") else s for s in sizes)


def _port_type(port: Element) -> ValueType:
    shape = _shape(",".join(size.text or "" for size in port.iterfind("dim")))
    return ValueType("tensor", _dtype(port.get("precision", "")), shape)
