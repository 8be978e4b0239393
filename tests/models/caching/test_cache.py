import os
import pickle
import shutil

import numpy as np
import onnxruntime
import pytest

import graphkey
from graphkey import Cache, GraphkeyError
from tests.support.models import factor_of, parse, save, save_scaler, scaler

ANY_SHAPE = parse("g (float[?, ?] x) => (int64[2] y) { y = Shape(x) }")


def test_an_artifact_needs_nothing_from_its_source(cache, tmp_path):
    cache.compile(save_scaler(tmp_path / "first", external=True))
    shutil.rmtree(tmp_path / "first")
    result = cache.compile(scaler())
    assert (result.outcome, result.tier, factor_of(result)) == ("hit", "local", 2.0)
    assert isinstance(result.load(), onnxruntime.InferenceSession)
    assert any(result.path.glob("model.*"))


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.posix
def test_a_model_that_is_mostly_weights_is_kept_as_onnx_with_its_own_data(
    external, cache, cache_dir, tmp_path
):
    table = np.arange(9_000_000, dtype="f")
    model = parse("g (int64[1] i) => (float[1] y) { y = Gather(w, i) }", initializers={"w": table})
    built = cache.compile(save(model, tmp_path / "first" / "m.onnx", external=external))
    shutil.rmtree(tmp_path / "first")
    # Images and package stores share files by hard links, and a home is often behind a link.
    shutil.copytree(cache_dir, tmp_path / "linked", copy_function=os.link)
    (tmp_path / "link").symlink_to(tmp_path / "linked")
    result = Cache(tmp_path / "link").compile(model)
    assert result.run({"i": np.array([8_999_999])})["y"] == 8_999_999
    assert (result.outcome, (built.path / "model.onnx").stat().st_size < 1000) == ("hit", True)
    assert Cache(tmp_path / "link").stats().misses == 1


def test_the_form_that_was_asked_for_is_made_even_of_a_random_model(cache):
    model = parse("g (float[2] x) => (float[2] y) { y = RandomUniformLike(x) }")
    for options, name in (({}, "model.ort"), ({"artifact_format": "onnx"}, "model.onnx")):
        assert (cache.compile(model, options=options).path / name).exists()


def test_shapes_are_fixed_and_never_share_an_entry(cache):
    for shape, expected in (
        ([1, 256], "miss"),
        ([1, 1], "miss"),
        ("1x256", "hit"),
        ((1, 1), "hit"),
    ):
        result = cache.compile(ANY_SHAPE, shapes={"x": shape})
        fixed = result.load().get_inputs()[0].shape
        assert (result.outcome, fixed[1]) == (expected, 256 if "256" in str(shape) else 1)
        assert result.run({"x": np.zeros(fixed, "f")})["y"].tolist() == fixed


def test_shapes_apply_on_a_bypass_too():
    result = Cache(disable=True).compile(ANY_SHAPE, shapes={"x": [2, 3]})
    assert (result.outcome, result.load().get_inputs()[0].shape) == ("bypass", [2, 3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shapes": {"xx": [1, 512]}}, "unknown input 'xx'. Did you mean 'x'"),
        ({"shapes": {"x": [1, 3]}}, "declared as batchx512, so it cannot be 1x3"),
        ({"shapes": {"x": [512]}}, "cannot be 512"),
        ({"shapes": {"x": [-1, 512]}}, "is not a shape"),
        ({"backend": "onnxruntim"}, "Did you mean 'onnxruntime'"),
        ({"options": {"graph_optimization_level": "basik"}}, "Did you mean 'basic'"),
        ({"options": {"intra_op_num_threads": "many"}}, "takes a whole number"),
    ],
)
def test_a_wrong_argument_is_named(cache, arguments, message):
    with pytest.raises(GraphkeyError, match=message):
        cache.compile(scaler(), **arguments)


def test_compile_and_sessions_share_entries(cache):
    cache.compile(
        scaler(), options={"graph_optimization_level": "basic", "intra_op_num_threads": "1"}
    )
    options = graphkey.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert graphkey.InferenceSession(scaler(), options).cache_result.outcome == "hit"


def test_a_model_that_the_runtime_refuses_gets_the_runtimes_error(cache):
    with pytest.raises(Exception, match="NoSuchOperator") as raised:
        cache.compile(parse("g (float x) => (float y) { y = NoSuchOperator(x) }"))
    assert not isinstance(raised.value, GraphkeyError)
    assert cache.entries() == []


def test_a_flaw_that_the_runtime_overlooks_is_a_bypass(cache, tmp_path):
    model = scaler()
    unused = model.graph.initializer.add(name="unused", data_type=1, dims=[4], data_location=1)
    unused.external_data.add(key="location", value="gone.bin")
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    result = cache.compile(path)
    assert (result.outcome, factor_of(result)) == ("bypass", 2.0)
    assert "'gone.bin' is missing" in result.reason
    with pytest.raises(GraphkeyError, match="is missing"):
        cache.compile(path, shapes={"x": [1, 512]})


def test_a_flaw_that_the_runtime_refuses_too_is_named_and_nothing_else(cache, tmp_path, capfd):
    path = save_scaler(tmp_path, external=True)
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(GraphkeyError, match="is too short"):
        cache.compile(path)
    assert capfd.readouterr() == ("", "")


def test_disabling_writes_nothing(cache_dir, monkeypatch):
    monkeypatch.setenv("GRAPHKEY_DISABLE", "1")
    assert Cache().compile(scaler()).outcome == "bypass"
    assert graphkey.InferenceSession(scaler()).cache_result.outcome == "bypass"
    graphkey.fingerprint(scaler())
    assert not cache_dir.exists()


def test_a_key_is_its_hex_digits_and_can_cross_processes(cache):
    key = cache.compile(scaler()).key
    assert len(key) == 64
    assert pickle.loads(pickle.dumps(key)).components == key.components


def test_a_hit_whose_entry_is_gone_by_its_load_is_a_miss_and_saved_nothing(cache, cache_dir):
    cache.compile(scaler())
    result = cache.compile(scaler())
    assert result.outcome == "hit"
    for entry in cache.entries():
        shutil.rmtree(next(cache_dir.glob(f"*/entries/{entry.key}")))
    assert (factor_of(result), result.outcome, result.seconds_saved) == (2, "miss", 0)
    assert (cache.stats().hits, cache.stats().misses) == (0, 2)
