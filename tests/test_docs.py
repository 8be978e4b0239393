"""Runs the examples of the manual, each page in order in a folder of its own."""

import ast
import os
import re
import shutil
import subprocess
import sys

import pytest

from graphkey import plugin
from graphkey._base.settings import Settings
from graphkey._cli.main import _COMMANDS
from graphkey.plugin import code
from tests.support.models import save_scaler
from tests.support.processes import ROOT, finish, spawn

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = {"pytorch.md": "torch", "jax.md": "jax", "openvino.md": "openvino", "paddle.md": "paddle"}


def examples(page):
    return re.findall(
        r"^```(python|sh|toml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.M
    )


def tiered(page):
    """The examples for a runtime's compiler take long."""
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in NEEDS))


@pytest.mark.parametrize("page", [tiered(page) for page in PAGES if examples(page)])
@pytest.mark.posix
def test_the_examples_run(page, tmp_path):
    if needed := NEEDS.get(page.name):
        pytest.importorskip(needed)
    save_scaler(tmp_path, 2)
    save_scaler(tmp_path, 3, name="tuned.onnx")
    shutil.copytree(ROOT / "tests" / "data" / "paddle", tmp_path / "paddle")
    (tmp_path / "app.py").write_text(
        "import onnxruntime; onnxruntime.InferenceSession('model.onnx')"
    )
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    environment = os.environ | {
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    }
    for language, text in examples(page):
        if language == "toml":
            name = re.match(r"# (\w+\.toml)", text)
            (tmp_path / (name[1] if name else "example.toml")).write_text(text)
            if name and name[1] == "config.toml":
                shutil.copy(tmp_path / name[1], os.environ["GRAPHKEY_CONFIG"])
                assert Settings.load().lock_timeout == 600
            continue
        if "--backend iree" in text:
            pytest.importorskip("iree")
        command = [sys.executable, "-c", text] if language == "python" else ["sh", "-ec", text]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert (done.returncode, "error" in done.stderr) == (0, False), f"{text}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_every_command_and_setting_is_in_the_reference():
    reference = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    assert [
        name for name in (*_COMMANDS, *Settings._fields) if not re.search(f"`{name}[` ]", reference)
    ] == []


def test_every_name_for_plugins_is_in_a_guide():
    guides = "".join(page.read_text(encoding="utf-8") for page in PAGES if "writing" in page.name)
    spans = " ".join(re.findall(r"`([^`\n]+)`", guides))
    assert set(plugin.__all__ + code.__all__) - set(re.findall(r"\w+", spans)) == set()


def test_the_onnx_example_misses_hits_and_notices_new_weights():
    lines = finish(spawn(ROOT / "examples" / "quickstart.py")).stdout
    assert re.findall(r"ms  (\w+):", lines) == ["miss", "hit", "hit", "miss"]


def test_every_refusal_names_its_cause():
    trees = {path: ast.parse(path.read_text()) for path in (ROOT / "src").rglob("*.py")}
    calls = [(path.name, node) for path, tree in trees.items() for node in ast.walk(tree)]
    refusals = [
        (name, node)
        for name, node in calls
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "UncacheableError"
    ]
    assert len(refusals) > 100
    assert [(name, node.lineno) for name, node in refusals if len(node.args) < 2] == []
