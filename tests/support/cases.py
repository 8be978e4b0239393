"""Models with inputs for the sweep: every operator, random graphs, and what real exports hold."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support import disguises
from tests.support.models import copy_of, parse


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict


def _normal(seed, *shape, dtype="f"):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def dequantized_pair(bits=8, shared=("w", "s")):
    """Two products with equal quantized weights. `shared` lists what they have in common."""
    w2, s2 = (name if name in shared else name + "2" for name in "ws")
    block = ", block_size = 32" * (bits == 4)
    axis, scale = (0, np.full((2, 64), 0.02, "f")) if bits == 4 else (1, np.full(64, 0.02, "f"))
    model = parse(
        f"""g (float[2, 64] x, float[2, 64] z) => (float[2, 64] y, float[2, 64] u) {{
            a = DequantizeLinear<axis = {axis}{block}>(w, s) b = DequantizeLinear<axis = {axis}{block}>({w2}, {s2})
            y = MatMul(x, a) u = MatMul(z, b) }}""",
        opset=21, ir=10, initializers=dict.fromkeys({"s", s2}, scale),
    )  # fmt: skip
    values = np.random.default_rng(0).integers(-(2 ** (bits - 1)) + 1, 2 ** (bits - 1), 64 * 64)
    kind = TensorProto.INT4 if bits == 4 else TensorProto.INT8
    model.graph.initializer.extend(helper.make_tensor(name, kind, (64, 64), values) for name in {"w", w2})  # fmt: skip
    name = f"int{bits} pair sharing {' and '.join(shared) or 'nothing'}"
    return Case(name, model, {"x": _normal(1, 2, 64), "z": _normal(2, 2, 64)})


def qdq_chain(layers=60, activations="uint8"):
    random, body = np.random.default_rng(0), "q0 = QuantizeLinear(x, s, z) "
    held = {"s": np.float32(0.05), "z": np.array(128 * (activations == "uint8"), activations)}
    for i in range(layers):
        held |= {f"w{i}": random.integers(-127, 127, (64, 64), np.int8), f"s{i}": np.float32(1 / 590), f"z{i}": np.int8(0)}  # fmt: skip
        body += f"d{i} = DequantizeLinear(q{i}, s, z) e{i} = DequantizeLinear(w{i}, s{i}, z{i}) m{i} = MatMul(d{i}, e{i}) q{i + 1} = QuantizeLinear(m{i}, s, z) "
    text = (
        f"g (float[2, 64] x) => (float[2, 64] y) {{ {body} y = DequantizeLinear(q{layers}, s, z) }}"
    )
    return Case(
        f"{activations} QDQ chain", parse(text, initializers=held), {"x": _normal(1, 2, 64)}
    )


def dynamically_quantized():
    """As onnxruntime's quantizer writes an embedding and two products."""
    random = np.random.default_rng(0)
    held = {"table": random.integers(0, 255, (9, 16), np.uint8), "ts": np.float32(0.01), "tz": np.uint8(128)}  # fmt: skip
    held |= {"w": random.integers(-63, 63, (16, 16), np.int8), "wz": np.zeros(16, np.int8), "ws": np.full(16, 0.01, "f")}  # fmt: skip
    body = "g0 = Gather(table, ids) e0 = DequantizeLinear(g0, ts, tz) g1 = Gather(table, more) e1 = DequantizeLinear(g1, ts2, tz) h0 = Add(e0, e1) "
    for i in range(2):
        body += f"q{i}, s{i}, z{i} = DynamicQuantizeLinear(h{i}) m{i} = MatMulInteger(q{i}, w, z{i}, wz) c{i} = Cast<to = 1>(m{i}) k{i} = Mul(s{i}, ws) h{i + 1} = Mul(c{i}, k{i}) "
    model = parse(
        f"g (int64[3] ids, int64[3] more) => (float[3, 16] h2) {{ {body} }}",
        initializers=held | {"ts2": np.float32(0.02)},
    )
    return Case("dynamically quantized", model, {"ids": np.arange(3), "more": np.arange(3) + 4})


def four_bit_products():
    random = np.random.default_rng(0)
    node = (
        "com.microsoft.MatMulNBits<K = 64, N = 64, bits = 4, block_size = 32, accuracy_level = 4>"
    )
    model = parse(
        f"g (float[2, 64] x) => (float[2, 64] y) {{ a = {node}(x, w, s) b = Add(a, bias) c = Tanh(b) y = {node}(c, w, s) }}",
        imports=', "com.microsoft" : 1',
        initializers={"w": random.integers(0, 255, (64, 2, 16), np.uint8), "s": np.full(128, 0.03, "f"), "bias": _normal(3, 64)},
    )  # fmt: skip
    return Case("MatMulNBits", model, {"x": _normal(1, 2, 64)})


def training_normalization():
    node = "BatchNormalization<training_mode = 1>"
    model = parse(
        f"""g (float[4, 12] x) => (float[4, 12] y, float[12] m2) {{
            a, m1, v1 = {node}(x, one, zero, mean, variance) b = Exp(a)
            y, m2, v2 = {node}(b, one, zero, mean, variance) }}""",
        initializers={"one": np.ones(12, "f"), "zero": np.zeros(12, "f"), "mean": np.full(12, 0.5, "f"), "variance": np.full(12, 2, "f")},
    )  # fmt: skip
    return Case("BatchNormalization in training", model, {"x": _normal(1, 4, 12)})


def attention(dtype="float"):
    """Two encoder layers as exporters write them, with equal norms and computed shapes."""
    kind = {"float": "f", "float16": "e"}[dtype]
    held = {"gamma": np.ones(16, kind), "beta": np.zeros(16, kind), "root": np.array(8**0.5, kind)}
    held |= {"first": np.int64([0]), "second": np.int64([2]), "heads": np.int64([2, 8]), "width": np.int64([16])}  # fmt: skip
    body = "h0 = Identity(x) "
    for i in range(2):
        held |= {
            f"w{n}{i}": _normal(10 * i + k, 16, 16, dtype=kind) / 4 for k, n in enumerate("qkvo")
        }
        body += f"n{i} = LayerNormalization(h{i}, gamma, beta) s{i} = Shape(n{i}) b{i} = Slice(s{i}, first, second) split{i} = Concat<axis = 0>(b{i}, heads) join{i} = Concat<axis = 0>(b{i}, width) "
        for n, order in zip("qkv", ("0, 2, 1, 3", "0, 2, 3, 1", "0, 2, 1, 3"), strict=True):
            body += f"m{n}{i} = MatMul(n{i}, w{n}{i}) a{n}{i} = Add(m{n}{i}, beta) r{n}{i} = Reshape(a{n}{i}, split{i}) {n}{i} = Transpose<perm = [{order}]>(r{n}{i}) "
        body += f"qk{i} = MatMul(q{i}, k{i}) d{i} = Div(qk{i}, root) p{i} = Softmax(d{i}) c{i} = MatMul(p{i}, v{i}) t{i} = Transpose<perm = [0, 2, 1, 3]>(c{i}) "
        body += (
            f"j{i} = Reshape(t{i}, join{i}) o{i} = MatMul(j{i}, wo{i}) h{i + 1} = Add(h{i}, o{i}) "
        )
    model = parse(
        f"g ({dtype}[1, 5, 16] x) => ({dtype}[1, 5, 16] h2) {{ {body} }}", initializers=held
    )
    return Case(f"{dtype} attention", model, {"x": _normal(1, 1, 5, 16, dtype=kind)})


def convolutions():
    """Both branches compute the same, and a runtime merges them only if they share their weights."""
    held = {"w": _normal(1, 16, 16, 3, 3) / 12, "b": _normal(2, 16), "v": np.full(16, 0.7, "f")}
    model = parse(
        """g (float[1, 16, 6, 6] x) => (float[1, 16, 4, 4] y) {
            a = Conv(x, w, b) c = Conv(x, w, b) n = BatchNormalization(a, v, b, b, v) r = Relu(c) y = Add(n, r) }""",
        initializers=held,
    )
    return Case("convolutions", model, {"x": _normal(3, 1, 16, 6, 6)})


def rotary():
    model = parse(
        "g (float[1, 1, 1, 4] x, float[1, 1, 2] cos, float[1, 1, 2] sin) => (float[1, 1, 1, 4] y) { y = RotaryEmbedding(x, cos, sin) }",
        opset=23, ir=11,
    )  # fmt: skip
    feeds = {"x": np.float32([[[[1, 2, 3, 4]]]]), "cos": np.ones((1, 1, 2), "f"), "sin": np.zeros((1, 1, 2), "f")}  # fmt: skip
    return Case("rotary embedding", model, feeds)


def wide_split():
    """Its list of sizes is as large as a weight, and yet shape inference has to read it."""
    parts = ", ".join([*(f"p{n}" for n in range(127)), "q"])
    return parse(
        f"g (float[128] x) => (float[1] y) {{ t = Mul(x, w) {parts} = Split(t, sizes) y = Relu(q) }}",
        initializers={"sizes": np.ones(128, np.int64), "w": np.ones(128, "f")},
    )


def exported():
    pairs = [dequantized_pair(bits, shared) for bits in (8, 4) for shared in ("ws", "w", "s", "")]
    return [
        *pairs, qdq_chain(12), qdq_chain(12, "int8"), dynamically_quantized(), four_bit_products(),
        training_normalization(), attention(), attention("float16"), convolutions(), rotary(),
    ]  # fmt: skip


def generated(count, seed=0):
    return [
        Case(f"random graph {n}", disguises.random_model(n, 12), disguises.feeds(n % 2 == 0))
        for n in range(seed * count, (seed + 1) * count)
    ]


@functools.cache
def operators():
    """ONNX's own test of each operator, and each again as two nodes that share constant inputs."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases()
    cases = []
    for test in tests:
        names, arrays = [info.name for info in test.model.graph.input], test.data_sets[0][0]
        if (
            all(isinstance(a, np.ndarray | np.generic) for a in arrays)
            and "expanded" not in test.name
        ):
            case = Case(
                test.name, test.model, dict(zip(names, map(np.asarray, arrays), strict=True))
            )
            cases += [case, *([_with_shared_constants(case)] if len(names) > 1 else [])]
    return cases


def _with_shared_constants(case):
    model = copy_of(case.model)
    graph, (first, *rest) = model.graph, case.feeds
    graph.initializer.extend(numpy_helper.from_array(case.feeds[name], name) for name in rest)
    del graph.input[1:]
    for infos in (graph.input, graph.output):
        for info in list(infos):
            infos.append(info)
            infos[-1].name += "_again"
    for node in list(graph.node):
        graph.node.append(node)
        for names in (graph.node[-1].input, graph.node[-1].output):
            names[:] = [name if name in ("", *rest) else f"{name}_again" for name in names]
    model.ir_version = max(model.ir_version, 4)
    feeds = dict.fromkeys((first, f"{first}_again"), case.feeds[first])
    return Case(f"{case.name} with constants", model, feeds)
