"""A runtime that lacks something which its hook replaces runs as if graphkey were absent."""

import json
import sys
import types

import pytest

from graphkey.plugin import Patch, Patches
from tests.support.processes import cli, python

# Each name in turn is one that the runtime does not have, in a fork that then starts a model.
EACH_IN_TURN = """
import importlib, json, os, sys, graphkey
tables = [importlib.import_module(f"graphkey._runtimes.{name}").PATCHES for name in sys.argv[1:]]
for table in tables:
    [importlib.import_module(each.module) for each in table.patches]
    for patch in table.patches:
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0, patch
            continue
        table.patches = [p._replace(name=f"{p.name}_gone") if p is patch else p for p in table.patches]
        graphkey.install()
        print(json.dumps([start(), "_gone" in table._failure, len(table._installed)]), flush=True)
        os._exit(0)
"""
RUNTIMES = {
    "jax": (
        "import jax\njax.__spec__._initializing = True  # as when it is hooked at its import\n"
        "def start(): return jax.jit(lambda x: x * 2)(1.0).item()",
        ["jax.hook"],
    ),
    "onnxruntime": (
        "import onnxruntime\nfrom tests.support.models import ONE, scaler\n"
        "def start(): return onnxruntime.InferenceSession(scaler(2).SerializeToString()).run(None, {'x': ONE})[0].max().item()",
        ["onnxruntime.hook"],
    ),
    "openvino": (
        "import openvino\nfrom tests.support.models import ONE, scaler\n"
        "def start():\n  core = openvino.Core()\n"
        "  return core.compile_model(core.read_model(scaler(2).SerializeToString()), 'CPU')(ONE)[0].max().item()",
        ["openvino.hook"],
    ),
    "torch": (
        "import os, torch\nos.environ['GRAPHKEY_DIRECT'] = '1'\n"
        "def start(): return torch.compile(lambda x: x @ x)(torch.ones(2, 2))[0, 0].item()\n"
        "start(), torch._dynamo.reset()",
        ["torch.hook", "torch.inductor.hook"],
    ),
}


@pytest.mark.posix
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.slow
def test_without_any_one_of_the_patched_names_a_program_gets_its_answer(runtime):
    pytest.importorskip(runtime)
    start, tables = RUNTIMES[runtime]
    lines = python(start + EACH_IN_TURN, *tables).stdout.splitlines()
    assert len(lines) > 1
    assert [*map(json.loads, lines)] == [[2.0, True, 0]] * len(lines)


def test_a_runtime_that_cannot_be_hooked_says_so_once(tmp_path):
    pytest.importorskip("jax")
    code = """
import graphkey._base.patches as patches
def lacking(patch): raise LookupError("it has no such name")
patches._owner = lacking
import jax
print(jax.numpy.cos(0.0), jax.numpy.sin(0.0))"""
    done = cli("run", "--", sys.executable, "-c", code)
    assert (done.stdout, done.stderr.count("JAX cannot be hooked")) == ("1.0 0.0\n", 1)


def test_a_patch_takes_whatever_its_original_takes(monkeypatch):
    module = types.ModuleType("runtime")
    module.build = lambda kernel_name, source_code, device="cpu": (kernel_name, source_code, device)
    monkeypatch.setitem(sys.modules, "runtime", module)

    def replacement(plain, name, source):
        return "ours", *plain(name, source + "!")

    Patches("a runtime", Patch("runtime", "build", replacement)).install()
    assert module.build(source_code="b", kernel_name="a") == ("ours", "a", "b!", "cpu")
    assert module.build("a", "b", device="cuda") == ("a", "b", "cuda")
    with pytest.raises(TypeError, match="source_code"):
        module.build("a")
    with pytest.raises(TypeError, match="unsupported operand"):
        module.build("a", 1)
