"""Entries that are built here and run on older CPUs, and exports that other languages check."""

import json
import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import graphkey
from graphkey._base import hardware
from tests.support.cases import dequantized_pair
from tests.support.models import factor_of, int4_layers, parse, save, save_scaler, scaler
from tests.support.processes import ROOT, python

needs_qemu = pytest.mark.skipif(
    not shutil.which("qemu-x86_64")
    or platform.machine() != "x86_64"
    or "avx2" not in hardware.cpu()["cpu features"],
    reason="needs qemu-user on a CPU with AVX2",
)
WEIGHTS = np.random.default_rng(0).standard_normal((32, 32, 3, 3), np.float32) / 8


def on(cpu):
    # A host may pin numpy's BLAS to kernels that the emulated CPU lacks.
    return {"prefix": ["qemu-x86_64", "-cpu", cpu, "-U", "OPENBLAS_CORETYPE"]}


def convolution(more=""):
    graph = f"g (float[1, 32, 8, 8] x) => (float[1, 32, 4, 4] y) {{ a = Conv(x, w) b = Relu(a) {more} y = Conv({'c' if more else 'b'}, w) }}"
    return parse(graph, initializers={"w": WEIGHTS})


@pytest.fixture(autouse=True)
def portable(monkeypatch, cache_dir):
    monkeypatch.setenv("GRAPHKEY_TARGET", "portable")


AS_PLAIN = """
import json, sys, numpy, onnxruntime, graphkey
from tests.support.models import inputs_for
def kernels(module, path):
    options = graphkey.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, path
    session = module.InferenceSession(path, options)
    outputs = session.run(None, inputs_for(session))
    events = json.load(open(session.end_profiling()))
    return session, outputs, sorted(e["args"]["op_name"] for e in events if e["name"].endswith("_kernel_time"))
for path in sys.argv[1:]:
    (session, ours, our_kernels), (_, plain, plain_kernels) = kernels(graphkey, path), kernels(onnxruntime, path)
    assert our_kernels == plain_kernels, (our_kernels, plain_kernels)
    assert all(map(numpy.array_equal, ours, plain))
    print(session.cache_result.outcome)
"""


@pytest.mark.slow
@needs_qemu
def test_onnxruntime_hits_on_a_cpu_without_avx_with_that_cpus_kernels_and_bits(tmp_path):
    models = [convolution(), dequantized_pair(shared="").model, int4_layers(2)]
    paths = [save(model, tmp_path / f"{n}.onnx") for n, model in enumerate(models)]
    assert python(AS_PLAIN, *paths, cwd=ROOT).stdout.split() == ["miss"] * 3
    assert python(AS_PLAIN, *paths, cwd=ROOT, **on("Westmere")).stdout.split() == ["hit"] * 3


RUN = """
import json, sys, numpy, graphkey
x = numpy.linspace(-1, 1, 2048, dtype="f").reshape(1, 32, 8, 8)
result = graphkey.Cache().compile(sys.argv[1], sys.argv[2])
print(json.dumps([result.outcome, [*result.run({"x": x}).values()][0].ravel().tolist()]))
"""


@needs_qemu
@pytest.mark.parametrize("backend", ["iree", "openvino", "inductor"])
@pytest.mark.slow
def test_code_for_the_baseline_runs_on_it(backend, tmp_path):
    path, env = save(convolution(), tmp_path / "m.onnx"), {}
    if backend == "inductor":
        from tests.support.torch_modules import Function, saved, torch

        if torch.__version__ < "2.13":
            pytest.skip("it has no baseline")
        module = Function(lambda _, x: torch.softmax(x.sin() * 2, 1).sum(2))
        path = saved(torch.export.export(module, (torch.zeros(1, 32, 8, 8),)), tmp_path / "m.pt2")
    else:
        pytest.importorskip(backend)
        env = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    built = json.loads(python(RUN, path, backend, env=env | {"OMP_NUM_THREADS": "1"}).stdout)
    there = json.loads(
        python(RUN, path, backend, env=env | {"OMP_NUM_THREADS": "2"}, **on("Haswell")).stdout
    )
    assert (built[0], there[0]) == ("miss", "hit")
    np.testing.assert_allclose(there[1], built[1], atol=1e-4)


@needs_qemu
@pytest.mark.slow
def test_a_native_entry_misses_there_and_so_does_one_whose_baseline_is_lacking(tmp_path):
    pytest.importorskip("iree")
    path = save(convolution(), tmp_path / "m.onnx")
    for target in ("native", "portable"):
        graphkey.Cache(target=target).compile(path, "iree")
    code = """
        import sys, graphkey
        for target in ("native", "portable"):
            print(*graphkey.Cache(target=target).explain(sys.argv[1], "iree")[:2])
    """
    native, portable = python(code, path, **on("Westmere")).stdout.splitlines()
    assert native.startswith("miss cpu features: -avx -avx2")
    assert portable.startswith("miss") and portable.endswith("lacks the baseline, x86-64-v3")


@pytest.mark.parametrize(
    ("model", "backend", "options", "cause"),
    [
        (scaler(), "onnxruntime", {"session.x64quantprecision": "1"}, "x64quantprecision"),
        (
            convolution("r = RandomUniformLike(b) c = Add(b, r)"),
            "onnxruntime",
            {},
            "must be kept as .ort",
        ),
        (scaler(), "openvino", {}, "ONEDNN_MAX_CPU_ISA=AVX2"),
        (ROOT / "tests" / "data" / "paddle" / "model", "paddle", {}, "has no baseline"),
    ],
    ids=["an option", "random convolution", "openvino", "paddle"],
)
def test_what_cannot_be_portable_says_so_and_is_kept_for_this_cpu(
    model, backend, options, cause, warnings_logged
):
    pytest.importorskip(backend)
    result = graphkey.Cache().compile(model, backend, options=options)
    assert (result.outcome, "not portable: " in result.reason, cause in result.reason) == (
        "miss",
        True,
        True,
    )
    assert "target cpu" in result.key.components
    assert [cause in warning for warning in warnings_logged()] == [True]
    assert graphkey.Cache(target="native").compile(model, backend, options=options).outcome == "hit"


def test_forgetting_the_target_in_one_place_is_the_reason_for_the_miss():
    assert factor_of(graphkey.Cache().compile(scaler())) == 2
    assert graphkey.Cache(target="native").explain(scaler()).reason == "target: portable -> native"
    with pytest.raises(graphkey.GraphkeyError, match="Did you mean 'portable'"):
        graphkey.Cache(target="portabel")


def node(*arguments, **options):
    return subprocess.run(
        ["node", *map(str, arguments)], capture_output=True, text=True, check=True, **options
    )


needs_node = pytest.mark.skipif(
    not shutil.which("node") or sys.platform != "linux", reason="needs Node on Linux"
)


@needs_node
@pytest.mark.parametrize("target", ["native", "portable"])
def test_node_checks_an_export(target, tmp_path):
    result = graphkey.Cache(target=target).compile(scaler())
    result.save(folder := tmp_path / "deploy")

    def problems(version=result.key.components["version"]):
        suits = (ROOT / "examples" / "node" / "suits.mjs").as_uri()
        code = f"import('{suits}').then(m => console.log(JSON.stringify(m.problems(...process.argv.slice(1)))))"
        return json.loads(node("-e", code, folder, "onnxruntime", version).stdout)

    assert problems() == []
    assert "needs the version" in problems("0.1")[0]
    note = json.loads((folder / "graphkey.json").read_text())
    assert bool(note["requires"]["cpu_features"]) == (target == "native")
    note["requires"]["cpu_features"].append("avx1024")
    (folder / "graphkey.json").write_text(json.dumps(note))
    (folder / note["load"]["file"]).write_bytes(b"torn")
    assert problems() == ["this CPU lacks avx1024", f"{note['load']['file']} is damaged"]


@needs_node
@pytest.mark.skipif(
    not os.path.isdir(os.path.join(os.environ.get("NODE_PATH", ""), "onnxruntime-node")),
    reason="needs onnxruntime-node of the same version on NODE_PATH",
)
@pytest.mark.parametrize("form", ["ort", "onnx"])
def test_node_loads_an_export(form, tmp_path):
    graphkey.Cache().compile(scaler(3), options={"artifact_format": form}).save(tmp_path / "deploy")
    shutil.copytree(ROOT / "examples" / "node", tmp_path / "app")
    (tmp_path / "node_modules").symlink_to(os.environ["NODE_PATH"])
    done = node(tmp_path / "app" / "start.mjs", tmp_path / "deploy", save_scaler(tmp_path, 5))
    assert (done.stdout, done.stderr) == ("3\n", "")
