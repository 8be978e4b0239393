"""What is particular to OpenVINO and to IREE."""

import numpy as np
import onnxruntime
import pytest

from tests.support import cases
from tests.support.models import (
    factor_of,
    parse,
    real_inputs,
    real_model,
    save_scaler,
    scaler,
    sparse,
)
from tests.support.processes import python


def test_an_openvino_request_outlives_its_compiled_model(tmp_path):
    pytest.importorskip("openvino")
    code = """
        import gc, sys, numpy, graphkey
        request = graphkey.Cache().compile(sys.argv[1], "openvino").load().create_infer_request()
        graphkey.Cache().clear()
        gc.collect()
        print(request.infer({"x": numpy.ones((1, 512), "f")})["y"].max())"""
    assert python(code, save_scaler(tmp_path)).stdout == "2.0\n"


def test_openvino_threads_are_not_keyed_and_still_apply(cache):
    pytest.importorskip("openvino")
    cache.compile(scaler(), "openvino")
    result = cache.compile(scaler(), "openvino", options={"INFERENCE_NUM_THREADS": "1"})
    assert (result.outcome, result.load().get_property("INFERENCE_NUM_THREADS")) == ("hit", 1)
    automatic = cache.compile(scaler(), "openvino", options={"device": "AUTO"})
    assert (automatic.outcome, factor_of(automatic)) == ("bypass", 2)


def test_an_iree_hit_never_imports_the_compiler(cache, tmp_path):
    pytest.importorskip("iree.compiler")
    cache.compile(scaler(), "iree")
    code = """
        import sys, numpy, graphkey
        result = graphkey.Cache().compile(sys.argv[1], "iree")
        y = result.run({"x": numpy.ones((1, 512), "f")})["y"]
        print(result.outcome, y.max(), *{"iree.compiler", "onnx"} & set(sys.modules))"""
    assert python(code, save_scaler(tmp_path)).stdout == "hit 2.0\n"


def test_iree_keys_on_the_cpu_that_host_resolves_to(cache, monkeypatch):
    pytest.importorskip("iree.compiler")
    keys = {"host": set(), "generic": set()}
    for name in ("one", "another"):
        monkeypatch.setattr(
            "graphkey._runtimes.iree.backend.cpu", lambda n=name: {"system": "s", "cpu": n}
        )
        for target, found in keys.items():
            found.add(cache.explain(scaler(), "iree", options={"llvmcpu-target-cpu": target}).key)
    assert [len(found) for found in keys.values()] == [2, 1]


def test_iree_takes_old_opsets_defaults_and_sparse_weights(cache):
    pytest.importorskip("iree.compiler")
    model = parse(
        "g (float[2] x, float[2] d = {1, 2}) => (float[2] y, float[1] z) { y = Sum(x, d, s) z = ReduceSum<axes=[0]>(y) }",
        opset=11,
    )
    model.graph.sparse_initializer.append(sparse("s", np.float32([0, 5])))
    outputs = cache.compile(model, "iree").run({"x": np.float32([1, 1])})
    assert {name: array.tolist() for name, array in outputs.items()} == {"y": [2, 8], "z": [10]}


def test_a_model_that_iree_cannot_compile_gets_its_error(cache):
    tools = pytest.importorskip("iree.compiler.tools")
    with pytest.raises(tools.CompilerToolError, match="unknown-flag"):
        cache.compile(scaler(), "iree", options={"unknown-flag": 1})


@pytest.mark.real_models
@pytest.mark.parametrize(
    ("backend", "module"), [("openvino", "openvino"), ("iree", "iree.compiler")]
)
def test_minilm_gives_onnxruntimes_outputs(backend, module, cache):
    pytest.importorskip(module)
    path, feeds = real_model("minilm"), real_inputs("minilm")
    [expected] = onnxruntime.InferenceSession(path).run(None, feeds)
    options = {"INFERENCE_PRECISION_HINT": "f32"} if backend == "openvino" else {}
    for outcome in ("miss", "hit"):
        result = cache.compile(path, backend, dict.fromkeys(feeds, (1, 32)), options)
        assert result.outcome == outcome
        np.testing.assert_allclose(result.run(feeds)["last_hidden_state"], expected, atol=1e-3)


@pytest.mark.parametrize(
    "flag",
    [
        "--iree-llvmcpu-target-cpu host",
        "--iree-llvmcpu-target-cpu=generic --iree-llvmcpu-target-cpu-features host",
    ],
)
def test_iree_keys_on_the_cpu_however_host_is_spelled(flag, cache):
    pytest.importorskip("iree.compiler")
    assert "target cpu features" in cache.key(scaler(), "iree", options={"flags": flag}).components


def test_iree_takes_a_list_of_sizes_as_large_as_a_weight(cache):
    pytest.importorskip("iree.compiler")
    result = cache.compile(cases.wide_split(), "iree")
    assert result.run({"x": np.arange(128, dtype="f")})["y"].tolist() == [127]


def test_an_openvino_gpu_is_keyed_with_its_driver_by_a_stand_in(cache, monkeypatch):
    pytest.importorskip("openvino")
    answers = {"SUPPORTED_PROPERTIES": {"FULL_DEVICE_NAME": "RO"}, "FULL_DEVICE_NAME": "Arc"}

    class Core:
        def get_property(self, device, name):
            if name not in answers:
                raise RuntimeError(name)
            return answers[name]

    monkeypatch.setattr("graphkey._runtimes.openvino.backend._core", Core)
    explained = [cache.explain(scaler(), "openvino", options={"device": "GPU.1"})]
    for answers["GPU_DRIVER_VERSION"] in ("24.1", "24.2"):
        explained.append(cache.explain(scaler(), "openvino", options={"device": "GPU.1"}))
    assert [each.outcome for each in explained] == ["bypass", "miss", "miss"]
    assert explained[1].key != explained[2].key


def test_iree_casts_floats_above_127_to_uint8(cache):
    pytest.importorskip("iree.compiler")
    model = parse("g (float[3] x) => (uint8[3] y) { y = Cast<to = 2>(x) }")
    result = cache.compile(model, "iree")
    assert result.run({"x": np.float32([3, 128, 250])})["y"].tolist() == [3, 128, 250]
