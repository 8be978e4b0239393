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


def layers(count=8, width=256, changed=(), seed=0):
    """A chain of matrices that are large enough to be shared. Those at `changed` are fine-tuned."""
    random = np.random.default_rng(seed)
    weights = {
        f"w{i}": random.standard_normal((width, width), np.float32) / 16 for i in range(count)
    }
    weights |= {f"w{i}": weights[f"w{i}"] * np.float32(1.01) for i in changed}
    steps = " ".join(f"m{i} = MatMul(v{i}, w{i}) v{i + 1} = Tanh(m{i})" for i in range(count))
    ports = f"(float[batch, {width}] v0) => (float[batch, {width}] v{count})"
    return parse(f"layers {ports} {{ {steps} }}", initializers=weights)


def int4_layers(count=8, width=1024):
    random, weights = np.random.default_rng(0), {}
    for i in range(count):
        weights[f"w{i}"] = random.integers(0, 256, (width, width // 32, 16), np.uint8)
        weights[f"s{i}"] = random.random(width * width // 32, np.float32) / 100
    multiply = f"com.microsoft.MatMulNBits <K={width}, N={width}, bits=4, block_size=32>"
    steps = " ".join(
        f"m{i} = {multiply} (v{i}, w{i}, s{i}) v{i + 1} = Tanh(m{i})" for i in range(count)
    )
    ports = f"(float[batch, {width}] v0) => (float[batch, {width}] v{count})"
    return parse(
        f"layers {ports} {{ {steps} }}", imports=', "com.microsoft" : 1', initializers=weights
    )


def assert_runs_as_plain(session, model, batch=1):
    """For `layers` and `int4_layers`, as a model or a path."""
    import onnxruntime

    plain = onnxruntime.InferenceSession(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    )
    feeds = {"v0": np.full((batch, plain.get_inputs()[0].shape[1]), 0.5, np.float32)}
    assert_same_outputs(session.run(None, feeds), plain.run(None, feeds))


def disk_bytes(folder):
    """With each file counted once, however many links it has."""
    found = [path.stat() for path in folder.rglob("*") if path.is_file()]
    return sum({status.st_ino: status.st_size for status in found}.values())


def disk_room(folder):
    """What `du` says."""
    found = [path.stat() for path in folder.rglob("*")]
    return sum({status.st_ino: status.st_blocks * 512 for status in found}.values())
