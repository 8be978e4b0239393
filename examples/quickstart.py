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

WIDTH, LAYERS = 64, 300


def save_network(path, seed):
    random = np.random.default_rng(seed)
    nodes, weights = [], []
    for layer in range(LAYERS):
        weight = random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
        weights.append(numpy_helper.from_array(weight, f"w{layer}"))
        # As exporters leave them: steps that the runtime has to fold away at each start.
        nodes += [
            helper.make_node("Transpose", [f"w{layer}"], [f"t{layer}"]),
            helper.make_node("Cast", [f"t{layer}"], [f"c{layer}"], to=TensorProto.FLOAT),
            helper.make_node("MatMul", [f"x{layer}", f"c{layer}"], [f"m{layer}"]),
            helper.make_node("Identity", [f"m{layer}"], [f"i{layer}"]),
            helper.make_node("Tanh", [f"i{layer}"], [f"x{layer + 1}"]),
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
