"""Small models, built in view of the tests that use them."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

SHARED = Path(__file__).parents[3] / "shared" / "models" / "onnxruntime"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="onnxruntime's test models are absent"
)

WIDTH = 512
ONE = np.ones((1, WIDTH), np.float32)

REAL = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "john": ("rhasspy/piper-voices", "en/en_US/john/medium/en_US-john-medium.onnx"),
    "ljspeech": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def real_model(name, suffix=""):
    from huggingface_hub import hf_hub_download

    repository, file = REAL[name]
    return Path(hf_hub_download(repository, file + suffix))


def real_inputs(name, length=32):
    tokens = np.arange(length, dtype=np.int64)[None] % 40 + 10
    if name.startswith("minilm"):
        ones = np.ones_like(tokens)
        return {"input_ids": tokens, "attention_mask": ones, "token_type_ids": 0 * ones}
    # No noise, so that two runs agree.
    scales = np.array([0, 1, 0], np.float32)
    return {"input": tokens, "input_lengths": np.array([length]), "scales": scales}


def shared_models(pattern="*.onnx"):
    paths = sorted(SHARED.rglob(pattern))
    return [pytest.param(path, id=path.name) for path in paths] or [
        pytest.param(None, marks=needs_shared)
    ]


def parse(graph, *, opset=18, ir=9, imports="", initializers=None):
    """A model from ONNX's text syntax. `initializers` maps names to arrays."""
    header = f'<ir_version: {ir}, opset_import: ["" : {opset}{imports}]>'
    model = onnx.parser.parse_model(header + graph)
    for name, array in (initializers or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def scaler(factor=2.0):
    """y = x * factor, with a weight large enough to be stored and read as large ones are."""
    return parse(
        f"scale (float[batch, {WIDTH}] x) => (float[batch, {WIDTH}] y)"
        "{ t = Mul(x, w) y = Relu(t) }",
        initializers={"w": np.full(WIDTH, factor, np.float32)},
    )


def save(model, path, *, external=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    if external:
        (path.parent / "weights.bin").unlink(missing_ok=True)
    onnx.save(copy, path, save_as_external_data=external, location="weights.bin", size_threshold=0)
    return path


def save_scaler(folder, factor=2.0, *, external=False, name="model.onnx"):
    return save(scaler(factor), folder / name, external=external)


def factor_of(runner):
    """What a scaler multiplies by, given its session or its result."""
    outputs = runner.run(None, {"x": ONE}) if hasattr(runner, "get_inputs") else None
    values = np.unique(outputs[0] if outputs else runner.run({"x": ONE})["y"])
    assert len(values) == 1
    return float(values[0])


def sparse(name, dense):
    flat = dense.reshape(-1)
    kept = np.flatnonzero(flat.view(f"u{flat.itemsize}"))
    values = numpy_helper.from_array(flat[kept], name)
    return helper.make_sparse_tensor(
        values, numpy_helper.from_array(kept.astype(np.int64)), dense.shape
    )


def graphs_of(model):
    pending = [model.graph]
    while pending:
        graph = pending.pop()
        yield graph
        pending += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]


def copy_of(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def inputs_for(session):
    """Small inputs for any session whose inputs are plain tensors, or else None."""
    random, feeds = np.random.default_rng(0), {}
    names = {"float": "float32", "double": "float64", "string": "object"}
    for argument in session.get_inputs():
        if not argument.type.startswith("tensor("):
            return None
        dtype = names.get(argument.type[7:-1], argument.type[7:-1])
        shape = [size if isinstance(size, int) else 1 for size in argument.shape]
        values = random.random(shape) if "float" in dtype else np.ones(shape)
        feeds[argument.name] = (
            np.full(shape, "a", object) if dtype == "object" else np.asarray(values, dtype)
        )
    return feeds


def assert_same_outputs(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same_outputs(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif hasattr(expected, "dense_shape"):
        np.testing.assert_array_equal(actual.values(), expected.values())
    else:
        assert actual == expected
