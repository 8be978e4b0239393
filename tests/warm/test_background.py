"""`build = "background"`, and `cache wait`."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from tests.support.models import save_scaler
from tests.support.processes import (
    cli,
    cli_json,
    outcomes,
    report_of,
    run_events,
    spawn_start,
    start,
)

pytestmark = pytest.mark.posix
LATER = {"GRAPHKEY_BUILD": "background"}


def builders(cache_dir):
    """The processes that have a lock of this cache open, without the children that they start."""
    parents = {}
    for link in Path("/proc").glob("[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link).startswith(str(cache_dir / "graphkey-v1" / "locks")):
                status = (link.parents[1] / "stat").read_text().rpartition(")")[2]
                parents[int(link.parts[2])] = int(status.split()[1])
    return {process for process, parent in parents.items() if parent not in parents}


def test_a_miss_answers_at_once_and_one_process_builds_it_for_all(tmp_path, cache):
    path = save_scaler(tmp_path, 3, external=True)
    reports = [*map(report_of, [spawn_start(path, env=LATER) for _ in range(3)])]
    assert {report["outcome"] for report in reports} - {"hit"} == {"pending"}
    assert [(report["y"], report["warnings"]) for report in reports] == [([3], [])] * 3
    assert cli("cache", "wait").returncode == 0
    assert (len(cache.entries()), start(path)["outcome"]) == (1, "hit")


def test_run_waits_for_a_model_that_came_as_bytes(tmp_path):
    save_scaler(tmp_path)
    code = "import onnxruntime; onnxruntime.InferenceSession(open('model.onnx', 'rb').read())"
    seen = [run_events(tmp_path, "-c", code, flags=["--wait"], env=LATER)[1] for _ in "12"]
    assert [*map(outcomes, seen)] == [["pending"], ["hit"]]


def test_a_file_that_changed_meanwhile_is_not_stored_under_its_old_key(tmp_path, cache):
    old, new = (save_scaler(tmp_path, n, name=f"{n}.onnx") for n in (2, 3))
    kept = old.read_bytes()
    code = "import os, onnxruntime; onnxruntime.InferenceSession('2.onnx'); os.replace('3.onnx', '2.onnx')"
    assert outcomes(run_events(tmp_path, "-c", code, env=LATER)[1]) == ["pending"]
    assert (cli("cache", "wait").returncode, cache.entries()) == (0, [])
    new.write_bytes(kept)
    assert (start(new)["y"], start(old)["y"]) == ([2], [3])


def test_a_killed_builder_leaves_nothing_behind_and_its_work_is_taken_up(tmp_path, cache_dir):
    path = save_scaler(tmp_path)
    assert start(path, env=LATER)["outcome"] == "pending"
    [builder] = builders(cache_dir)
    while not list(cache_dir.glob("*/staging/*")):
        time.sleep(0.005)
    assert os.getpriority(os.PRIO_PROCESS, builder) == 19
    os.killpg(os.getpgid(builder), signal.SIGKILL)
    assert cli("cache", "wait").returncode == 0
    assert (start(path)["outcome"], cli("cache", "prune").returncode) == ("hit", 0)
    assert [*cache_dir.glob("*/staging/*"), *cache_dir.glob("*/pending/*")] == []
    assert [n for n in os.listdir(os.environ["TMPDIR"]) if not n.startswith("torchinductor")] == []


def test_wait_exits_1_when_an_upload_failed(tmp_path):
    (tmp_path / "remote").mkdir()
    (tmp_path / "remote" / "graphkey-v2").mkdir()
    (tmp_path / "remote" / "graphkey-v2" / "blobs").touch()
    env = LATER | {"GRAPHKEY_REMOTE": str(tmp_path / "remote"), "GRAPHKEY_TRUST_UNSIGNED": "1"}
    assert start(save_scaler(tmp_path), env=env)["outcome"] == "pending"
    waited = cli("cache", "wait", env=env)
    assert (waited.returncode, "remote" in waited.stdout + waited.stderr) == (1, True)


def test_an_order_whose_builder_died_is_counted_and_taken_up_under_other_variables(
    tmp_path, cache_dir
):
    path = save_scaler(tmp_path)

    def abandon():
        code = "import onnxruntime; onnxruntime.InferenceSession(open('model.onnx', 'rb').read())"
        stillborn = "from graphkey._base import processes; processes.detach = lambda *a, **k: None"
        events = run_events(tmp_path, "-c", f"{stillborn}\n{code}", env=LATER)[1]
        assert outcomes(events) == ["pending"]

    abandon()
    assert cli_json("cache", "stats")["size"] >= path.stat().st_size
    assert cli("cache", "prune", "--max-size", "1KB").returncode == 0
    assert list(cache_dir.glob("*/pending/*")) == []
    abandon()
    assert start(path, env=LATER | {"ANOTHER_VARIABLE": "1"})["outcome"] == "pending"
    deadline = time.monotonic() + 120
    while list(cache_dir.glob("*/pending/*")) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert start(path)["outcome"] == "hit"
