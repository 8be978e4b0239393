"""Providers that compile. Most of this needs onnxruntime-openvino, in an environment of its own."""

import gc
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import onnxruntime
import pytest

import graphkey
from graphkey._base import intel
from graphkey._runtimes.onnxruntime import compiled
from tests.support.disguises import disguised, rename
from tests.support.models import factor_of, save_scaler, scaler
from tests.support.processes import python

OPENVINO = [("OpenVINOExecutionProvider", {"device_type": "CPU"})]
needs_provider = pytest.mark.skipif(
    OPENVINO[0][0] not in onnxruntime.get_available_providers(), reason="needs onnxruntime-openvino"
)


@pytest.fixture
def folders_only(monkeypatch):
    """Leaves out context models, which come first where they reload."""
    monkeypatch.setattr(compiled, "_save_context", lambda *_: 1 / 0)


@pytest.fixture
def provider_reloads(tmp_path_factory):
    """The Linux wheels lack OpenVINO's IR front end, and without it can load nothing they saved."""
    folder, seen = tmp_path_factory.mktemp("own"), []
    for _ in range(2):
        providers = [(OPENVINO[0][0], OPENVINO[0][1] | {"cache_dir": str(folder)})]
        onnxruntime.InferenceSession(scaler().SerializeToString(), providers=providers)
        seen.append(listing(folder))
        time.sleep(0.02)
    return seen[0] == seen[1]


@pytest.fixture
def needs_reloading(provider_reloads):
    if not provider_reloads:
        pytest.skip("needs OpenVINO's IR front end")


def start(source):
    return graphkey.InferenceSession(source, providers=OPENVINO)


def private_folders():
    return list(Path(tempfile.gettempdir()).glob("graphkey-engines-*"))


def listing(folder):
    return {path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.iterdir()}


@needs_provider
def test_a_provider_that_compiles_at_each_start_is_never_a_hit(provider_reloads, cache):
    sessions = [start(scaler()) for _ in "12"]
    assert [factor_of(session) for session in sessions] == [2, 2]
    expected = ["miss", "hit"] if provider_reloads else ["bypass", "bypass"]
    assert [session.cache_result.outcome for session in sessions] == expected
    assert len(cache.entries()) == provider_reloads


@needs_provider
def test_a_context_model_serves_an_equivalent_model(tmp_path, needs_reloading):
    sources = (save_scaler(tmp_path, external=True), disguised(scaler(), rename), scaler(3))
    sessions = list(map(start, sources))
    assert [(s.cache_result.outcome, factor_of(s)) for s in sessions] == [
        ("miss", 2),
        ("hit", 2),
        ("miss", 3),
    ]
    assert sessions[1].get_providers()[0] == "OpenVINOExecutionProvider"
    assert not (sessions[1].cache_result.path / "engines").exists()
    sessions[1].set_providers(["CPUExecutionProvider"])
    assert (sessions[1].get_providers(), factor_of(sessions[1])) == (["CPUExecutionProvider"], 2)


@needs_provider
def test_an_equivalent_model_from_bytes_reuses_the_engine_in_a_private_copy(
    tmp_path, folders_only, needs_reloading
):
    stored = start(save_scaler(tmp_path)).cache_result.path / "engines"
    session = start(disguised(scaler(), rename).SerializeToString())
    assert factor_of(session) == 2
    [private] = private_folders()
    before = listing(stored)
    assert listing(private).keys() == before.keys() != set()
    assert listing(private) == before
    del session
    assert listing(stored) == before
    assert private_folders() == []


@needs_provider
@pytest.mark.parametrize("session_ends", [True, False])
def test_what_a_session_builds_later_is_published(
    session_ends, folders_only, needs_reloading, monkeypatch, cache
):
    monkeypatch.setattr(compiled, "WATCH_SECONDS", 600 if session_ends else 0.05)
    session = start(scaler())
    published = session.cache_result.path / "engines" / "rebuilt.engine"
    (private_folders()[0] / "rebuilt.engine").write_bytes(b"as TensorRT would for a new shape")
    if session_ends:
        del session
        gc.collect()
    deadline = time.monotonic() + 30
    while not published.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert published.exists()
    assert [entry.problem for entry in cache.verify()] == [None]
    assert start(scaler()).cache_result.outcome == "hit"


@needs_provider
def test_a_context_model_is_proved_before_it_is_stored(cache, needs_reloading):
    assert factor_of(start(scaler())) == 2
    assert [entry.proof for entry in cache.entries()] == ["proved"]


@needs_provider
def test_the_devices_that_openvino_may_choose_are_keyed_with_their_drivers(cache, monkeypatch):
    def explain(device):
        return cache.explain(
            scaler(), options={"providers": [(OPENVINO[0][0], {"device_type": device})]}
        )

    core = intel.native_core(os.path.join(onnxruntime.__path__[0], "capi", "libopenvino_c.so"))
    assert "FULL_DEVICE_NAME" in core.ask("CPU", "SUPPORTED_PROPERTIES")
    if core.devices() == ["CPU"]:
        assert [explain(device).outcome for device in ("AUTO:GPU,CPU", "GPU")] == ["miss", "bypass"]
    keys = set()
    monkeypatch.setattr(core, "devices", lambda: ["CPU", "NPU"])
    for driver in ("1", "2"):
        monkeypatch.setattr(core, "ask", lambda device, name, driver=driver: driver)
        keys |= {explain(device).key for device in ("AUTO:NPU,CPU", "NPU")}
    assert len(keys) == 4


def test_a_provider_of_unknown_hardware_is_a_bypass(monkeypatch, cache):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["NewExecutionProvider"])
    outcome, reason, _ = cache.explain(scaler(), options={"providers": "NewExecutionProvider"})
    assert (outcome, reason) == (
        "bypass",
        "graphkey cannot describe the device of NewExecutionProvider",
    )


def test_a_provider_that_takes_no_node_leaves_the_key_alone(tmp_path):
    path, cpu = save_scaler(tmp_path), "CPUExecutionProvider"
    idle = [name for name in onnxruntime.get_available_providers() if name.startswith("Azure")]
    listings = [[cpu], [*idle, cpu], ["CUDAExecutionProvider", cpu], [cpu]]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        sessions = [graphkey.InferenceSession(path, providers=names) for names in listings]
    assert [each.cache_result.outcome for each in sessions] == ["miss", "hit", "hit", "hit"]
    assert [each.get_providers() for each in sessions] == [[cpu], [*idle, cpu], [cpu], [cpu]]


@pytest.mark.parametrize(
    ("name", "option"),
    [("CoreML", "ModelCacheDirectory"), ("MIGraphX", "migraphx_model_cache_dir")],
)
def test_a_provider_with_a_folder_is_given_graphkeys(name, option, monkeypatch, cache, tmp_path):
    from graphkey._runtimes.onnxruntime.parsing import parse_setup

    provider = f"{name}ExecutionProvider"
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [provider])
    given = [{"providers": [(provider, each)]} for each in ({}, {option: "own"}, {"other": "1"})]
    base, own_folder, other = (cache.key(scaler(), options=each) for each in given)
    assert base == own_folder != other
    setup = parse_setup(given[1])
    assert compiled._with_folder(setup, provider, tmp_path) == {provider: {option: str(tmp_path)}}
    model, _ = compiled._stored_model(setup, provider, save_scaler(tmp_path).parent)
    assert isinstance(model, bytes) == (name == "CoreML")
    monkeypatch.setenv("MIGRAPHX_DISABLE_MLIR", "1")
    assert (cache.key(scaler(), options=given[0]) == base) == (name == "CoreML")
    monkeypatch.setenv("ORT_MIGRAPHX_MODEL_CACHE_PATH", "own")
    outcome = cache.explain(scaler(), options=given[0]).outcome
    assert outcome == ("miss" if name == "CoreML" else "bypass")


STAND_INS = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return index > 1; }
int cuDeviceGetAttribute(int *out, int which, int device) { *out = which == 75 ? 8 + device : 6; return 0; }
int cuDeviceGetName(char *out, int size, int device) { strcpy(out, "Stand-in"); return 0; }
int cuDriverGetVersion(int *out) { *out = 12080; return 0; }
int getInferLibVersion(void) { return 100900; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_nvidias_providers_with_stand_ins_for_their_libraries(tmp_path):
    for name in ("libcuda.so.1", "libtensorrt_rtx.so.1", "libnvinfer.so.10"):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name]
        subprocess.run(command, input=STAND_INS, text=True, check=True)
    code = """
        import sys, onnxruntime, graphkey
        name = "TensorrtExecutionProvider"
        onnxruntime.get_available_providers = lambda: [name]
        def explain(**options):
            return graphkey.Cache().explain(sys.argv[1], options={"providers": [(name, options)]})
        base = explain().key
        parts = ("tensorrt", "cuda driver", "compute capability")
        assert [base.components[f"target {part}"].split()[0] for part in parts] == ["100900", "12080", "8.6"]
        assert explain(trt_engine_cache_path="mine", trt_engine_cache_enable=True).key == base
        others = [{"device_id": 1}, {"trt_fp16_enable": True}, {"trt_profile_max_shapes": "x:8x512"}]
        assert len({base, *(explain(**options).key for options in others)}) == 4
        assert "bytes" in explain(trt_profile_max_shapes="t:8x512").key.components
        assert explain(device_id=2).outcome == explain(trt_dump_ep_context_model=True).outcome == "bypass"
        import os
        from graphkey._runtimes.onnxruntime import compiled, parsing
        os.environ["ORT_TENSORRT_FP16_ENABLE"] = "1"
        def passed(**options):
            return compiled._with_folder(parsing.parse_setup({"providers": [(name, options)]}), name, "f")[name]
        assert passed()["trt_fp16_enable"] == "True" and "trt_fp16_enable" not in passed(device_id=0)
        os.environ["ORT_TENSORRT_OF_A_LATER_RELEASE"] = "1"
        assert explain().outcome == "bypass"
        del os.environ["ORT_TENSORRT_OF_A_LATER_RELEASE"]
        cuda, rtx = "CUDAExecutionProvider", "NvTensorRTRTXExecutionProvider"
        onnxruntime.get_available_providers = lambda: [name, cuda, rtx]
        def key(*providers):
            return graphkey.Cache().key(sys.argv[1], options={"providers": list(providers)})
        assert key(rtx).components["target tensorrt rtx"] == "100900"
        assert key((cuda, {"gpu_external_alloc": "140001", "gpu_external_free": "140002"})) == key(cuda)
        native = onnxruntime.capi._pybind_state
        native.register_tensorrt_plugins_as_custom_ops = lambda *_: None
        assert key(name, cuda) != key(cuda)
        def not_installed(*_):
            raise RuntimeError("Please install TensorRT libraries")
        native.register_tensorrt_plugins_as_custom_ops = not_installed
        assert key(name, cuda) == key(cuda)
        # This build has no such provider, so it goes on with the CPU, as after a failure to load.
        onnxruntime.get_available_providers = lambda: ["CUDAExecutionProvider"]
        session = graphkey.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider"])
        assert session.cache_result.outcome == "bypass" and "did not load" in session.cache_result.reason
        assert graphkey.Cache().entries() == []
        print("checked")"""
    assert (
        python(code, save_scaler(tmp_path), env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout
        == "checked\n"
    )
