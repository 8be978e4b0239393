import pytest

from tests.support.plugins import install
from tests.support.processes import cli_json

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


@pytest.mark.parametrize("name", ["onnxruntime", "jax"])
def test_a_sound_runtime_passes_and_the_users_cache_is_left_alone(name, cache_dir):
    pytest.importorskip(name)
    checks = cli_json("selftest", "--backend", name)["checks"]
    passed = [check["name"] for check in checks if check["passed"]]
    assert passed == ["miss", "hit", "rename", "weight", "option", "damage"]
    assert not cache_dir.exists()


def test_a_backend_whose_key_leaves_out_the_weights_fails(tmp_path, monkeypatch):
    (tmp_path / "wrong.py").write_text(WRONG)
    install(tmp_path, monkeypatch, {"graphkey.backends": {"forgetful": "wrong:Forgetful"}})
    checks = cli_json("selftest", "--backend", "forgetful", status=1)["checks"]
    assert [check["name"] for check in checks if not check["passed"]] == ["weight"]
