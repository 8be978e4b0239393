"""Starts with too little memory, disk or cache, and runtimes that kill the process."""

import gc
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import graphkey
from graphkey._base import resources
from graphkey._runtimes.onnxruntime import optimized
from graphkey._store import listing
from graphkey._store.entries import Store
from tests.store.test_concurrency import BUILD, hooked
from tests.support.models import factor_of, layers, parse, real_model, save, save_scaler, scaler
from tests.support.processes import finish, python, spawn, spawn_start, start

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")

LIMITED = """
import resource, sys, onnxruntime, graphkey
module, path, room = sys.modules[sys.argv[1]], sys.argv[2], int(sys.argv[3])
options = graphkey.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 4
used = int(open("/proc/self/status").read().split("VmSize:")[1].split()[0]) * 1024
resource.setrlimit(resource.RLIMIT_AS, (used + room, used + room))
session = module.InferenceSession(path, options)
print(session.cache_result.outcome if module is graphkey else "plain")
"""


def outcomes_under_limits(path, rooms, tmp_path):
    """For each limit that the plain session loads in."""
    found = []
    for room in rooms:
        if finish(spawn("-c", LIMITED, "onnxruntime", path, room)).returncode == 0:
            cold = {"GRAPHKEY_DIR": str(tmp_path / str(room))}
            found.append(python(LIMITED, "graphkey", path, room, env=cold).stdout.strip())
    return found


@on_linux
def test_under_any_memory_limit_that_the_plain_session_fits_there_is_a_session(tmp_path):
    path = save(layers(40, 512), tmp_path / "m.onnx")
    # Up to 62 MB the plain session itself loads only in some runs, as addresses are random.
    found = outcomes_under_limits(path, range(70_000_000, 200_000_000, 23_000_000), tmp_path)
    assert (found[0], found[-1]) == ("bypass", "miss")


@on_linux
@pytest.mark.real_models
def test_and_so_for_piper(tmp_path):
    rooms = (130_000_000, 180_000_000, 260_000_000, 500_000_000)
    found = outcomes_under_limits(real_model("john"), rooms, tmp_path)
    assert (found[0], found[-1]) == ("bypass", "miss")


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Lays out a process's control groups as the kernel does."""

    def lay_out(membership, files):
        (tmp_path / "cgroup").write_text(membership)
        for name, text in files.items():
            (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "fs" / name).write_text(text)
        monkeypatch.setattr(resources, "_MEMBERSHIP", str(tmp_path / "cgroup"))
        monkeypatch.setattr(resources, "_CGROUPS", str(tmp_path / "fs"))

    return lay_out


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/app\n", {
            "pod/app/memory.max": "max", "pod/app/memory.current": "5", "pod/app/cpu.max": "max 100000",
            "pod/memory.max": "90000000", "pod/memory.current": "85000000", "pod/cpu.max": "250000 100000",
            "pod/memory.stat": "anon 80000000\ninactive_file 3000000\nactive_file 2000000",
        }),
        ("4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n", {
            "memory/memory.limit_in_bytes": "90000000", "memory/memory.usage_in_bytes": "85000000",
            "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 5000000",
            "cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000",
        }),
    ],
    ids=["v2", "v1"],
)  # fmt: skip
def test_a_containers_limits_are_followed(membership, files, container, cache, monkeypatch):
    cache.compile(scaler(3))
    container(membership, files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (resources.usable_cores(), resources.memory_room()) == (3, 10_000_000)
    result = cache.compile(scaler())
    assert (result.outcome, factor_of(result)) == ("bypass", 2)
    assert "10.0 MB is left" in result.reason
    assert cache.compile(scaler(3)).outcome == "hit"
    container("", {})
    assert cache.compile(scaler()).outcome == "miss"


def test_with_little_room_the_leaner_form_is_saved(container, cache):
    container("0::/\n", {"memory.max": "26000000", "memory.current": "0"})
    assert (cache.compile(layers(2)).path / "model.onnx").exists()
    container("", {})
    assert (cache.compile(layers(2, seed=1)).path / "model.ort").exists()


def test_a_model_that_may_fold_past_2_gb_is_saved_once_in_the_form_that_holds_it(
    cache, monkeypatch
):
    model = parse(
        "g (int64[1] i) => (float[1] y) { w = ConstantOfShape(size) y = Gather(w, i) }",
        initializers={"size": np.array([600_000_000])},
    )
    tried = []

    def note(form, *_):
        tried.append(form)
        raise graphkey.UncacheableError("enough")

    monkeypatch.setattr(optimized, "_save", note)
    cache._settings = cache._settings._replace(max_size=0)
    monkeypatch.setattr("graphkey._models.caching.job.ModelJob.plain", lambda *_: None)
    cache.compile(model)
    assert tried[0] == "onnx"


LOAD = "graphkey._runtimes.onnxruntime.optimized:load"
LATER = "import os, time, graphkey._store.entries as e; e.Store.clock = staticmethod(lambda: time.time() + int(os.environ['LATER']))\n"


@pytest.mark.parametrize("step", [BUILD, LOAD], ids=["saving", "loading"])
def test_after_two_deaths_there_is_a_bypass_and_later_another_try(step, tmp_path):
    path = save_scaler(tmp_path)
    program = LATER + hooked(step, "os.environ['FAULT'] and os.abort()")
    dying, later = {"FAULT": "1", "LATER": "0"}, {"FAULT": "1", "LATER": "400"}
    if step == LOAD:
        assert [start(path)["outcome"] for _ in "12"] == ["miss", "hit"]
    assert [finish(spawn_start(path, program, env=dying)).returncode != 0 for _ in "12"] == [
        True
    ] * 2
    for _ in "12":
        report = start(path, program, env=dying)
        assert (report["outcome"], report["y"], len(report["warnings"])) == ("bypass", [2], 1)
    assert finish(spawn_start(path, program, env=later)).returncode != 0
    assert start(path, program, env=later)["outcome"] == "bypass"  # the pause has grown
    mended = start(path, program, env={"FAULT": "", "LATER": "4000"})
    assert mended["outcome"] == ("hit" if step == LOAD else "miss")
    assert start(path)["outcome"] == "hit"


def test_one_programs_deaths_are_not_held_against_another(tmp_path):
    path, aborting = save_scaler(tmp_path), hooked(BUILD, "os.abort()")
    assert [finish(spawn_start(path, aborting)).returncode != 0 for _ in "12"] == [True, True]
    assert (start(path, aborting)["outcome"], start(path)["outcome"]) == ("bypass", "miss")


@on_linux
def test_workers_that_are_killed_together_count_as_one_death(tmp_path):
    graphkey.InferenceSession(path := save_scaler(tmp_path))
    slow = hooked(LOAD, "print(flush=True); time.sleep(600)")
    for _ in "12":
        workers = [spawn_start(path, slow) for _ in range(3)]
        for worker in workers:
            worker.stdout.readline()
        for worker in workers:
            worker.send_signal(signal.SIGKILL)
            finish(worker)
        assert graphkey.InferenceSession(path).cache_result.outcome == "hit"


def test_a_model_over_the_limit_is_never_built(monkeypatch, cache_dir):
    monkeypatch.setattr(optimized, "_save", pytest.fail)
    monkeypatch.setenv("GRAPHKEY_MAX_SIZE", "1M")
    result = graphkey.InferenceSession(layers()).cache_result
    assert (result.outcome, "GRAPHKEY_MAX_SIZE" in result.reason) == ("bypass", True)


def test_models_that_do_not_fit_together_stop_evicting_each_other(warnings_logged, monkeypatch):
    cache, models = graphkey.Cache(max_size="3M"), [layers(seed=seed) for seed in (1, 2)]
    outcomes = [cache.compile(model).outcome for model in models * 4]
    assert outcomes == ["miss"] * 4 + ["bypass", "hit"] * 2
    [warning] = warnings_logged()
    assert "do not fit" in warning
    with monkeypatch.context() as patch:  # the other model has gone out of use
        patch.setattr(Store, "clock", staticmethod(lambda: time.time() + 2 * 86400))
        assert cache.explain(models[0]).outcome == "miss"
    assert graphkey.Cache(max_size="6M").compile(models[0]).outcome == "miss"


def test_a_full_cache_is_not_listed_at_every_miss(monkeypatch):
    cache, listings, original = graphkey.Cache(max_size="5M"), [], listing.children
    for factor in range(200):
        cache.compile(scaler(factor))
    monkeypatch.setattr(listing, "children", lambda *a: listings.append(a) or original(*a))
    for factor in range(200, 230):
        cache.compile(scaler(factor))
    assert 1 <= sum(folder.endswith("entries") for folder, _ in listings) <= 4
    assert 2_000_000 < cache.stats().size <= 5_000_000


@on_linux
@pytest.mark.parametrize("holder", ["nothing", "request", "queue"])
def test_an_openvino_blob_is_released_with_the_last_thing_that_needs_it(holder, cache, cache_dir):
    openvino = pytest.importorskip("openvino")

    def in_use():
        gc.collect()
        with open("/proc/self/maps") as maps:
            mapped = sum(str(cache_dir) in line for line in maps)
        files = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
        return mapped, sum(name.endswith("model.blob") and str(cache_dir) in name for name in files)

    x = np.ones((1, 256), np.float32)
    expected = cache.compile(layers(), "openvino").run({"v0": x})["v8"]
    compiled = cache.compile(layers(), "openvino").load()
    held = {
        "nothing": lambda _: None,
        "request": openvino.CompiledModel.create_infer_request,
        "queue": openvino.AsyncInferQueue,
    }[holder](compiled)
    del compiled
    if held is not None:
        assert in_use() == (1, 1)
        np.testing.assert_array_equal(
            (held[0] if holder == "queue" else held).infer([x])[0], expected
        )
    del held
    assert in_use() == (0, 0)


@on_linux
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "iree"])
def test_as_on_windows_nothing_is_mapped_or_open_when_an_entry_is_renamed(
    backend, cache, monkeypatch
):
    pytest.importorskip(backend)
    rename, held = Path.rename, []

    def checking(path, target):
        if path.name == "entry":
            files = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
            held.append(str(path) in Path("/proc/self/maps").read_text() + " ".join(files))
        return rename(path, target)

    monkeypatch.setattr("graphkey._base.paths.RENAMES_FOLDERS_IN_USE", False)
    monkeypatch.setattr(Path, "rename", checking)
    result = cache.compile(scaler(), backend)
    assert (result.outcome, factor_of(result), held) == ("miss", 2, [False])
