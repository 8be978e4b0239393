import pytest

from tests.support.plugins import install
from tests.support.processes import cli_json, python

WRONG = """
import graphkey, onnx, onnx.reference

class Forgetful(graphkey.Backend):
    def version(self): return "1"
    def keyed_model(self, request): return {"model": "any"}
    def build(self, request, folder):
        with request.model_file() as path:
            onnx.save(onnx.load(path), folder / "model.onnx")
    def load(self, request, folder, details):
        return onnx.reference.ReferenceEvaluator(str(folder / "model.onnx"))
    def run(self, request, loaded, inputs):
        return dict(zip(request.outputs, loaded.run(None, dict(inputs))))
"""


@pytest.mark.parametrize(
    "name", ["onnxruntime", "jax", pytest.param("torch", marks=pytest.mark.slow)]
)
def test_a_sound_runtime_passes_and_the_users_cache_is_left_alone(name, cache_dir):
    pytest.importorskip(name)
    checks = cli_json("selftest", "--backend", name)["checks"]
    passed = [check["name"] for check in checks if check["passed"]]
    assert passed == ["miss", "hit", "rename", "weight", "option", "damage"]
    assert not cache_dir.exists()


@pytest.mark.slow
@pytest.mark.posix
def test_dynamo_traces_a_sample_program_though_it_is_graphkeys_code(tmp_path):
    pytest.importorskip("torch")
    from graphkey._core.jit import find_jit
    from graphkey._selftest.programs import faults

    program = find_jit("torch").programs("cpu")["FlexAttention"]
    assert faults(program, tmp_path / "run", print, direct=True) == {"miss": "", "hit": ""}


def test_a_backend_whose_key_leaves_out_the_weights_fails(tmp_path, monkeypatch):
    (tmp_path / "wrong.py").write_text(WRONG)
    install(tmp_path, monkeypatch, {"graphkey.backends": {"forgetful": "wrong:Forgetful"}})
    checks = cli_json("selftest", "--backend", "forgetful", status=1)["checks"]
    assert [check["name"] for check in checks if not check["passed"]] == ["weight"]


NEWER = "import numba; numba.__version__ = {!r}"
COMPILE = """
import graphkey, numba
graphkey.install()
graphkey.subscribe(lambda event: print(event.outcome))
numba.njit(lambda: 1)()
"""


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("is_sound", [True, False])
def test_a_newer_release_is_cached_once_that_very_build_has_passed(is_sound, tmp_path, monkeypatch):
    pytest.importorskip("numba")

    def pretend(version, more=""):
        (tmp_path / "sitecustomize.py").write_text(NEWER.format(version) + more)

    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    pretend(
        "0.99.0",
        "" if is_sound else "; from numba.core.ccallback import CFunc; del CFunc.enable_caching",
    )
    refused = python(COMPILE)
    assert refused.stdout == ""
    assert "this is 0.99.0. `graphkey selftest --backend numba` can accept it" in refused.stderr
    report = cli_json("selftest", "--backend", "numba", status=int(not is_sound))
    assert report["accepted"] == ["numba"] * is_sound
    assert python(COMPILE).stdout == "miss\n" * is_sound
    pretend("0.99.1")
    assert python(COMPILE).stdout == ""
