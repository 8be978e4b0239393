import numpy as np
import pytest

from tests.support.models import parse, save, save_scaler
from tests.support.processes import python

pytest.importorskip("openvino")
CODE = """
import sys, graphkey
from graphkey._runtimes.openvino import backend
plain = backend.compile_natively
backend.compile_natively = lambda *given: print(given[-1].get("INFERENCE_PRECISION_HINT")) or plain(*given)
for target, options in [("portable", {}), ("portable", {"INFERENCE_PRECISION_HINT": "f16"}), ("native", {})]:
    assert graphkey.Cache(target=target).compile(sys.argv[1], "openvino", options=options).outcome == "miss"
"""


def test_the_baseline_does_not_leave_the_precision_to_the_cpus_features(tmp_path):
    done = python(CODE, save_scaler(tmp_path, 2), env={"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert done.stdout.split() == ["f32", "f16", "None"]


def test_a_product_of_matrices_compiles_for_the_baseline(tmp_path):
    """Plain OpenVINO cannot compile it under that variable, on a CPU that has bfloat16."""
    graph = "g (float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }"
    model = parse(graph, initializers={"w": np.full((64, 64), 1 + 2**-12, "f")})
    code = """
        import sys, numpy, graphkey
        result = graphkey.Cache(target="portable").compile(sys.argv[1], "openvino")
        print(result.outcome, result.run({"x": numpy.ones((8, 64), "f")})["y"].max() * 64)"""
    path = save(model, tmp_path / "model.onnx")
    starts = [python(code, path, env={"ONEDNN_MAX_CPU_ISA": "AVX2"}).stdout for _ in "12"]
    assert starts == ["miss 4097.0\n", "hit 4097.0\n"]
