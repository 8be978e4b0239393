"""`graphkey explain` for programs."""

import sys

import pytest

from tests.support.models import save_scaler
from tests.support.processes import cli, cli_json, error_line

APP = "import onnxruntime; onnxruntime.InferenceSession('model.onnx')"


def run(folder, script):
    (folder / script).write_text(APP)
    assert cli("run", "--", sys.executable, script, cwd=folder).returncode == 0


def test_it_says_why_the_last_run_missed_and_forgets_the_one_before(tmp_path):
    assert "no program has used this cache" in error_line(cli("explain"))
    save_scaler(tmp_path, 2)
    run(tmp_path, "app.py")
    save_scaler(tmp_path, 3)
    run(tmp_path, "app.py")
    [start] = cli_json("explain")["not_hits"]
    assert (start["outcome"], start["reason"]) == ("miss", "same architecture, other weights")
    run(tmp_path, "other.py")
    assert cli("explain").stdout.startswith("other.py last ran")
    assert "every start was a hit" in cli("explain", "--program", "other.py").stdout
    assert "miss: same architecture" in cli("explain", tmp_path / "app.py").stdout
    assert "app.py" in error_line(cli("explain", "--program", "ap.py"))
    cli("cache", "clear", "--yes")
    assert "no program has used this cache" in error_line(cli("explain"))


@pytest.mark.slow
def test_a_frame_that_dynamo_leaves_to_python_has_not_failed_to_compile(tmp_path):
    pytest.importorskip("torch")
    code = """
import torch
def step(x):
    for _ in range(2):
        torch._dynamo.graph_break()
    return x
torch.compile(step)(torch.ones(2))
torch.compile(lambda x: x @ x)(torch.ones(2, 2))
"""
    done = cli("run", "--direct", "--summary", "--", sys.executable, "-c", code)
    assert (done.returncode, "failed" in done.stderr) == (0, False)
    assert {start["outcome"] for start in cli_json("explain")["not_hits"]} == {"traced", "miss"}
