"""What every backend promises, including the example of one from another package."""

import json
import shutil
import sys

import numpy as np
import pytest
from onnx import helper

import graphkey
from graphkey._models.backends.registry import find_backend
from tests.support import plugins
from tests.support.disguises import annotate, disguised, rename
from tests.support.models import ONE, factor_of, parse, save, save_scaler, scaler
from tests.support.mounts import CAN_MOUNT, needs_mounts, read_only
from tests.support.processes import ROOT, cli, cli_json, error_line, python

EXAMPLE = ROOT / "examples" / "reference_backend"
OPTIONS = {
    "onnxruntime": {"graph_optimization_level": "basic"},
    "openvino": {"PERFORMANCE_HINT": "THROUGHPUT"},
    "iree": {"opt-level": "O2"},
    "reference": {"anything": "1"},
}
MODULES = {
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "iree": "iree.runtime",
    "reference": "onnx",
}


@pytest.fixture
def example_installed(tmp_path_factory, monkeypatch):
    plugins.install_example("reference_backend", tmp_path_factory.mktemp("site"), monkeypatch)


@pytest.fixture(params=OPTIONS)
def backend(request, example_installed):
    pytest.importorskip(MODULES[request.param])
    return request.param


@pytest.fixture
def compiled(cache, backend):
    def compile_and_run(source, **arguments):
        result = cache.compile(source, backend, **arguments)
        return result.outcome, factor_of(result)

    return compile_and_run


def outcome_on_a_read_only_cache(cache_dir, path, backend):
    code = """
        import sys, graphkey
        from graphkey._models.caching import served
        del served.obtain, served.load_uncached  # which would make up for an entry that fails
        (result := graphkey.Cache().compile(*sys.argv[1:])).load()
        print(result.outcome)"""
    return python(code, path, backend, **read_only(cache_dir)).stdout.strip()


def test_miss_then_hit_for_an_equivalent_model_with_the_source_deleted(compiled, tmp_path):
    assert compiled(save_scaler(tmp_path / "gone", external=True)) == ("miss", 2)
    shutil.rmtree(tmp_path / "gone")
    assert compiled(disguised(scaler(), rename, annotate)) == ("hit", 2)


@pytest.mark.parametrize(
    ("name", "module", "option"),
    [
        ("paddle", "paddle", {"optimization_level": 1}),
        pytest.param("inductor", "torch", {"max_autotune": True}, marks=pytest.mark.slow),
    ],
)
def test_a_backend_with_a_format_of_its_own_promises_the_same(
    name, module, option, cache, cache_dir, tmp_path, monkeypatch
):
    """In one test, as each compile is slow."""
    pytest.importorskip(module)
    backend, x = find_backend(name), np.ones((2, 4), "f")

    def saved(folder, factor):
        (tmp_path / folder).mkdir()
        return backend.save_sample(tmp_path / folder, np.eye(4, dtype="f") * factor, 1.0)

    def compiled(path):
        result = cache.compile(path, name)
        [y] = result.run({"x": x}).values()
        return result.outcome, y.max()

    path = saved("gone", 2)
    assert compiled(path) == ("miss", 2)
    path = (tmp_path / "gone").rename(tmp_path / "moved") / path.name
    assert compiled(path) == ("hit", 2)
    if name == "inductor":  # its key has the threads, which importing Paddle sets for children
        monkeypatch.setenv("OMP_NUM_THREADS", str(sys.modules["torch"].get_num_threads()))
    if CAN_MOUNT:
        assert outcome_on_a_read_only_cache(cache_dir, path, name) == "hit"
    largest = max(cache.compile(path, name).path.iterdir(), key=lambda each: each.stat().st_size)
    assert compiled(saved("tuned", 3)) == ("hit" if name == "inductor" else "miss", 3)
    assert cache.explain(path, name, options=option).outcome == "miss"
    (tmp_path / "bad").write_bytes(largest.read_bytes()[:-1] + b"?")
    (tmp_path / "bad").replace(largest)
    assert [compiled(path) for _ in "12"] == [("miss", 2), ("hit", 2)]
    monkeypatch.setattr(type(backend), "version", lambda self: "next")
    assert cache.explain(path, name).outcome == "miss"


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool", "int64"])
def test_outputs_have_their_declared_type(dtype, cache, backend):
    number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = parse(f"g (int32[2] x) => ({dtype}[2] y) {{ y = Cast<to = {number}>(x) }}")
    x = np.int32([0, -100 if dtype == "int8" else 200])
    [y] = cache.compile(model, backend).run({"x": x}).values()
    np.testing.assert_array_equal(y, x.astype(dtype), strict=True)


def test_a_copy_hits_and_changed_external_weights_miss(compiled, tmp_path):
    """OpenVINO's own cache_dir gets both of these wrong."""
    compiled(save_scaler(tmp_path / "a", 2, external=True))
    assert compiled(shutil.copytree(tmp_path / "a", tmp_path / "b") / "model.onnx") == ("hit", 2)
    (tmp_path / "a" / "weights.bin").write_bytes((3 * ONE).tobytes())
    assert compiled(tmp_path / "a" / "model.onnx") == ("miss", 3)


def test_shapes_are_keyed(cache, backend):
    for rows, expected in ((1, "miss"), (3, "miss"), (1, "hit")):
        result = cache.compile(scaler(), backend, shapes={"x": [rows, 512]})
        outputs = result.run({"x": np.ones((rows, 512), "f")})
        assert (result.outcome, list(outputs), outputs["y"].shape) == (expected, ["y"], (rows, 512))


def test_options_and_version_are_keyed(compiled, backend, monkeypatch):
    compiled(scaler())
    assert [compiled(scaler(), options=OPTIONS[backend]) for _ in "12"] == [("miss", 2), ("hit", 2)]
    monkeypatch.setattr(type(find_backend(backend)), "version", lambda self: "next")
    assert compiled(scaler()) == ("miss", 2)


def test_damage_heals(cache, backend, compiled, tmp_path):
    largest = max(
        cache.compile(scaler(), backend).path.iterdir(), key=lambda path: path.stat().st_size
    )
    (tmp_path / "bad").write_bytes(largest.read_bytes()[:-1] + b"?")
    (tmp_path / "bad").replace(largest)
    assert [compiled(scaler()) for _ in "12"] == [("miss", 2), ("hit", 2)]


@needs_mounts
def test_a_read_only_cache_hits(cache, cache_dir, backend, tmp_path):
    cache.compile(path := save_scaler(tmp_path), backend)
    assert outcome_on_a_read_only_cache(cache_dir, path, backend) == "hit"


def test_a_bypass_still_runs(backend):
    result = graphkey.Cache(disable=True).compile(scaler(), backend)
    assert (result.outcome, factor_of(result)) == ("bypass", 2)


def test_the_artifact_is_exported_with_a_note(cache, backend, tmp_path):
    cache.compile(scaler(), backend).save(tmp_path / "out")
    note = json.loads((tmp_path / "out" / "graphkey.json").read_text())
    assert (note["needs"]["backend"], note["inputs"], note["outputs"]) == (backend, ["x"], ["y"])
    assert {path.name for path in (tmp_path / "out").iterdir()} == {*note["files"], "graphkey.json"}


def test_an_exported_artifact_has_the_callers_metadata(tmp_path):
    import onnxruntime

    cli("compile", save(disguised(scaler(), annotate), tmp_path / "twin.onnx"))
    path = save_scaler(tmp_path)
    assert cli_json("compile", path, "-o", tmp_path / "out")["outcome"] == "hit"
    session = onnxruntime.InferenceSession(next((tmp_path / "out").glob("model.*")))
    assert (session.get_modelmeta().custom_metadata_map, factor_of(session)) == ({}, 2)
    assert "not an empty folder" in error_line(cli("compile", path, "-o", tmp_path))
    cli(
        "compile",
        path,
        "--option",
        "artifact_format=onnx",
        "-o",
        tmp_path / "onnx",
        env={"GRAPHKEY_DISABLE": "1"},
    )
    assert factor_of(onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")) == 2


def test_backends_are_listed_with_versions_and_targets(example_installed):
    listed = {row["name"]: row for row in cli_json("backends")["backends"]}
    assert listed.keys() >= OPTIONS.keys()
    assert listed["onnxruntime"]["version"] == sys.modules["onnxruntime"].__version__
    assert listed["onnxruntime"]["target"]["cpu features"]


@pytest.mark.parametrize("name", ["onnxruntime", "openvino", "iree", "paddle", "torch"])
def test_a_missing_backend_says_what_to_install(name):
    code = f"""
        import sys, graphkey
        sys.modules["{name}"] = None
        try:
            graphkey.Cache().compile(b"", "{name.replace("torch", "inductor")}")
        except graphkey.GraphkeyError as error:
            print(error)"""
    assert f"graphkey[{name}]" in python(code).stdout


def test_the_docs_show_the_example_as_it_is():
    assert (EXAMPLE / "reference_backend.py").read_text() in (
        ROOT / "docs" / "writing-a-backend.md"
    ).read_text()
