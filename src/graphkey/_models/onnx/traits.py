"""What the cache should know of an ONNX model, beyond its digests."""

from graphkey._models.formats.frontend import Traits
from graphkey._models.graph.model import ABSENT, Model, Node, Value
from graphkey._models.identity.sharing import TINY_ELEMENTS
from graphkey._models.onnx.growth import may_fold_larger
from graphkey._models.onnx.operators import STANDARD_DOMAINS, is_random
from graphkey._models.onnx.uses import (
    bytes_used_in_place,
    constants_behind,
    foldable,
    shape_constants,
    told_apart,
)

_MOST_LOOP_TRIPS = 1000
# Given a made-up index, length or divisor, some kernel of these leaves its buffer or traps.
_TRUSTS_ITS_INTEGERS = frozenset(
    """CenterCropPad Col2Im DFT GatherElements GatherND GRU LSTM MaxUnpool MelWeightMatrix
    NegativeLogLikelihoodLoss ReverseSequence RNN RoiAlign RotaryEmbedding Scatter ScatterElements
    ScatterND SoftmaxCrossEntropyLoss STFT TensorScatter Div Mod""".split()
)
_ARITHMETIC = frozenset(
    "Add Cast Div Einsum Exp Gemm Log MatMul Mul Pow Reciprocal ReduceProd Sqrt Sub".split()
)
# From a constant in this range, a few steps of arithmetic do not reach a denormal number.
_SMALLEST_ORDINARY, _LARGEST_ORDINARY = 1e-4, 80
_FLOATS = ("float16", "bfloat16", "float32", "float64")

_RUNTIMES_OWN = ("ai.onnx.preview", "com.microsoft", "com.ms.", "org.openvinotoolkit")


def examine(model: Model) -> Traits:
    nodes = [node for graph in model.graphs() for node in graph.nodes]
    operators = {node.operator for node in nodes}
    shaping = [value.tensor.data.size for value in shape_constants(model) if value.tensor]
    # onnxruntime puts casts around float16 operators, and counts a weight's readers to place them.
    halves = {
        value
        for graph in model.graphs()
        for value in graph.constants
        if value.tensor and value.tensor.dtype == "float16" and value.tensor.count > TINY_ELEMENTS
    }
    return Traits(
        told_apart=told_apart(model) | halves,
        stateful=any(map(is_random, operators)) or any(map(_trains, nodes)),
        hazard=_hazard(model, nodes),
        facts={
            "largest shape constant": max(shaping, default=0),
            "may fold to denormals": _may_fold_to_denormals(model, nodes),
            "bytes used in place": bytes_used_in_place(model, nodes),
            "layout matters": bool(halves) or _has_image_windows(nodes),
            "may fold larger": may_fold_larger(model, nodes),
        },
    )


def _has_image_windows(nodes: list[Node]) -> bool:
    """Whether a convolution or a pooling may be laid out for the CPU: any but 1-D in floats."""
    quantized = any(node.operator.name in ("QuantizeLinear", "QLinearConv") for node in nodes)
    for node in nodes:
        if node.operator.name.endswith(("Conv", "Pool")):
            ranks = [len(a.values) for a in node.operator.attributes if a.name == "kernel_shape"]
            ranks += [len(v.tensor.shape) - 2 for v in node.inputs[1:2] if v.tensor]
            if quantized or 1 not in ranks:
                return True
    return False


def _trains(node: Node) -> bool:
    name = node.operator.name
    if name == "Dropout" and len(node.inputs) > 2:
        mode = node.inputs[2].tensor
        return mode is None or mode.data.whole() != b"\0"
    return name == "BatchNormalization" and (
        len(node.outputs) > 1 or any(a.name == "training_mode" for a in node.operator.attributes)
    )


def _hazard(model: Model, nodes: list[Node]) -> str:
    made_up = [
        port.value
        for port in model.graph.inputs
        if not port.default and not port.type.dtype.startswith(("float", "bfloat"))
    ]
    suspects = []
    for node in nodes:
        name = node.operator.name
        if name == "Loop" and not _is_short(node):
            return "it has a Loop with no small, constant limit"
        if not (_is_built_in(node) or node.operator.id in model.functions):
            return f"{node.operator} is a custom operator, which may have side effects"
        if made_up and (
            name in _TRUSTS_ITS_INTEGERS or node.operator.domain not in STANDARD_DOMAINS
        ):
            suspects.append(node)
    integers = _integers_from(made_up, model, nodes) if suspects else set()
    for node in suspects:
        if not integers.isdisjoint(node.inputs):
            return f"{node.operator} would get made-up indices or lengths"
    return ""


def _is_built_in(node: Node) -> bool:
    domain = node.operator.domain
    return domain in (*STANDARD_DOMAINS, "ai.onnx.ml") or domain.startswith(_RUNTIMES_OWN)


def _is_short(loop: Node) -> bool:
    limit = loop.inputs[0].tensor if loop.inputs else None
    return limit is not None and limit.count == 1 and limit.numpy().item() <= _MOST_LOOP_TRIPS


def _integers_from(inputs: list[Value], model: Model, nodes: list[Node]) -> set[Value]:
    """The values that carry the made-up integers on: not their shapes, nor floats made of them."""
    readers: dict[Value, list[Node]] = {}
    for node in nodes:
        for value in node.inputs:
            readers.setdefault(value, []).append(node)
    reached, pending = set(inputs), list(inputs)
    for value in pending:
        for node in readers.get(value, ()):
            if _ends_integers(node, value):
                continue
            inner = [*node.subgraphs]
            if function := model.functions.get(node.operator.id):
                inner.append(function.body)
            following = [*node.outputs, *(port.value for graph in inner for port in graph.inputs)]
            pending += [each for each in following if each not in reached and each is not ABSENT]
            reached.update(following)
    return reached - {ABSENT}


def _ends_integers(node: Node, value: Value) -> bool:
    name, first = node.operator.name, node.inputs[0]
    if name == "Cast":
        return any(
            a.name == "to" and a.values[0] in (1, 10, 11, 16) for a in node.operator.attributes
        )
    if name == "Gather" and value is not first and first.tensor:
        return not first.tensor.dtype.endswith(("int32", "int64"))
    if name == "Where" and value is first:
        return any(each.tensor and each.tensor.dtype in _FLOATS for each in node.inputs)
    return name in ("Shape", "Size")


def _may_fold_to_denormals(model: Model, nodes: list[Node]) -> bool:
    """Whether what a compiler folds could depend on the processor flushing denormals to zero."""
    # A fold of floats starts at a node that reads constants alone, and floats among them.
    if not model.functions and not any(
        node.inputs
        and all(value.tensor or value is ABSENT for value in node.inputs)
        and any(value.tensor and value.tensor.dtype in _FLOATS for value in node.inputs)
        for node in nodes
    ):
        return False
    folded = foldable(model)
    sources = constants_behind(
        model,
        lambda node: (
            node.inputs
            if node.operator.name in _ARITHMETIC and not folded.isdisjoint(node.outputs)
            else ()
        ),
    )
    return any(map(_is_extreme, sources))


def _is_extreme(value: Value) -> bool:
    tensor = value.tensor
    if tensor is None or tensor.dtype not in _FLOATS:
        return False
    if tensor.dtype in ("float32", "float64") and tensor.data.size <= 4096:
        # Without numpy, which takes longer to import than a model does to hash.
        numbers = memoryview(tensor.data.whole()).cast("f" if tensor.dtype == "float32" else "d")
        return any(n and not _SMALLEST_ORDINARY <= abs(n) <= _LARGEST_ORDINARY for n in numbers)
    return True
