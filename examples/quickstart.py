"""Builds a small model and starts it five times: what hits, what misses, and why."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import graphkey

WIDTH, RANK, LAYERS = 32, 4, 600


def save_network(path, seed):
    """As exporters leave one, with steps that onnxruntime has to fold away at each start."""
    random = np.random.default_rng(seed)
    nodes, weights = [], []
    for n in range(LAYERS):
        for name, shape in (("w", (WIDTH, WIDTH)), ("a", (WIDTH, RANK)), ("b", (RANK, WIDTH))):
            weight = random.normal(0, WIDTH**-0.5, shape).astype(np.float32)
            weights.append(numpy_helper.from_array(weight, f"{name}{n}"))
        nodes += [
            # An adapter that was not merged into its weight, and then weight normalization.
            helper.make_node("MatMul", [f"a{n}", f"b{n}"], [f"adapter{n}"]),
            helper.make_node("Add", [f"w{n}", f"adapter{n}"], [f"merged{n}"]),
            helper.make_node("ReduceL2", [f"merged{n}"], [f"norm{n}"]),
            helper.make_node("Div", [f"merged{n}", f"norm{n}"], [f"unit{n}"]),
            helper.make_node("Shape", [f"w{n}"], [f"shape{n}"]),
            helper.make_node("Reshape", [f"unit{n}", f"shape{n}"], [f"viewed{n}"]),
            helper.make_node("Transpose", [f"viewed{n}"], [f"turned{n}"]),
            helper.make_node("Cast", [f"turned{n}"], [f"cast{n}"], to=TensorProto.FLOAT),
            helper.make_node("MatMul", [f"x{n}", f"cast{n}"], [f"product{n}"]),
            helper.make_node("Identity", [f"product{n}"], [f"kept{n}"]),
            helper.make_node("Add", [f"x{n}", f"kept{n}"], [f"x{n + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH])
        for name in ("x0", f"x{LAYERS}")
    )
    graph = helper.make_graph(nodes, "network", [first], [last], weights)
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)


def start(label, session_class, path):
    began = time.perf_counter()
    session = session_class(path)
    milliseconds = (time.perf_counter() - began) * 1000
    result = getattr(session, "cache_result", None)
    verdict = f"{result.outcome}: {result.reason}" if result else ""
    print(f"{label:<18} {milliseconds:5.0f} ms  {verdict}")
    return session.run(None, {"x0": np.ones((1, WIDTH), np.float32)})[0]


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    os.environ["GRAPHKEY_DIR"] = os.path.join(folder, "cache")
    model = Path(folder, "model.onnx")
    save_network(model, seed=1)
    expected = start("plain onnxruntime", onnxruntime.InferenceSession, model)
    start("first start", graphkey.InferenceSession, model)
    assert (start("second start", graphkey.InferenceSession, model) == expected).all()
    model = model.rename(Path(folder, "renamed.onnx"))
    start("after a rename", graphkey.InferenceSession, model)
    save_network(model, seed=2)
    start("with new weights", graphkey.InferenceSession, model)
