"""Weights that entries have in common are kept once."""

import errno
import os
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import graphkey
from graphkey._base import digest
from tests.support.models import assert_runs_as_plain, disk_bytes, disk_room, layers, parse

MATRIX = 256 * 256 * 4
ONE_MODEL = 8 * MATRIX


@pytest.fixture
def hashed(monkeypatch):
    """The sizes of the cache's files that were read for their digests."""
    sizes, original = [], digest._hash_chunks

    def counting(chunks, total):
        sizes.extend(b - a for blob, a, b in chunks if "entries" in getattr(blob, "path", ""))
        return original(chunks, total)

    monkeypatch.setattr(digest, "_hash_chunks", counting)
    return sizes


def shapes(batch):
    return {"shapes": {"v0": [batch, 256]}}


def test_five_shapes_take_the_room_of_one_and_fit_where_one_does(cache_dir):
    cache = graphkey.Cache(max_size=int(1.2 * ONE_MODEL))
    results = [cache.compile(layers(), **shapes(batch)) for batch in (*range(1, 6), 1)]
    assert [result.outcome for result in results] == ["miss"] * 5 + ["hit"]
    assert ONE_MODEL < disk_bytes(cache_dir) < 1.05 * ONE_MODEL
    assert ONE_MODEL < cache.stats().size <= disk_room(cache_dir)
    assert_runs_as_plain(onnxruntime.InferenceSession(results[2].path / "model.onnx"), layers(), 3)


def test_fine_tunes_add_only_what_they_changed_and_each_runs_as_itself(cache, cache_dir):
    models = [layers(changed=[i]) for i in range(3)]
    for expected in ("miss", "hit"):
        for model in models:
            session = graphkey.InferenceSession(model)
            assert session.cache_result.outcome == expected
            assert_runs_as_plain(session, model)
    assert disk_bytes(cache_dir) // MATRIX == 8 + 3


def test_eviction_frees_only_what_no_other_entry_holds_and_breaks_nothing(cache, cache_dir):
    live = graphkey.InferenceSession(layers())
    os.utime(live.cache_result.path.parent, (1, 1))
    cache.compile(tuned := layers(changed=[0]))
    for dry_run in (True, False):
        removal = cache.prune(max_size=ONE_MODEL + MATRIX // 2, dry_run=dry_run)
        assert (len(removal.entries), removal.freed_bytes // MATRIX) == (1, 1)
    assert_runs_as_plain(live, layers())
    session = graphkey.InferenceSession(tuned)
    assert session.cache_result.outcome == "hit"
    assert_runs_as_plain(session, tuned)
    assert cache.compile(layers()).outcome == "miss"
    assert disk_bytes(cache_dir) // MATRIX == 9
    assert cache.clear().freed_bytes // MATRIX == 9
    assert disk_bytes(cache_dir) < 1000


def test_a_new_sibling_does_not_make_an_entry_read_its_weights_again(cache, hashed):
    for _ in "12":
        cache.compile(layers())
    hashed.clear()
    cache.compile(layers(changed=[0]))
    assert (cache.compile(layers()).outcome, hashed) == ("hit", [])


def test_verify_reads_a_shared_file_once(cache, hashed):
    for batch in (1, 2, 3):
        cache.compile(layers(), **shapes(batch))
    hashed.clear()
    assert [entry.problem for entry in cache.verify()] == [None] * 3
    assert sum(hashed) // MATRIX == 8


@pytest.mark.parametrize("keeps_mtime", [False, True])
def test_one_rebuild_heals_every_entry_of_a_damaged_file(keeps_mtime, cache, quick_settling):
    results = [cache.compile(layers(), **shapes(batch)) for batch in (1, 2, 3) * 2]
    quick_settling()
    status = (victim := results[0].path / "graphkey-weights-4.bin").stat()
    with open(victim, "r+b") as file:
        file.write(bytes(4096))
    if keeps_mtime:
        os.utime(victim, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert all(entry.problem for entry in cache.verify(dry_run=True))
    for batch, expected in ((2, "miss"), (1, "hit"), (3, "hit")):
        result = cache.compile(layers(), **shapes(batch))
        assert result.outcome == expected
        assert_runs_as_plain(result.load(), layers(), batch)


@pytest.mark.parametrize("code", [errno.EPERM, errno.EMLINK, errno.EXDEV])
def test_a_disk_without_links_keeps_copies(code, cache, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", refuse)
    outcomes = [cache.compile(layers(), **shapes(batch)).outcome for batch in (1, 2, 1, 2)]
    assert outcomes == ["miss", "miss", "hit", "hit"]
    assert cache.stats().size // ONE_MODEL == 2


def test_hits_go_on_while_siblings_come_and_go(cache):
    model, done = layers().SerializeToString(), threading.Event()
    cache.compile(model)

    def churn():
        while not done.is_set():
            key = cache.compile(model, **shapes(2)).key
            with cache._store() as store:
                store.remove(key, None)

    (thread := threading.Thread(target=churn)).start()
    try:
        outcomes = {graphkey.InferenceSession(model).cache_result.outcome for _ in range(40)}
    finally:
        done.set()
        thread.join()
    assert outcomes == {"hit"}


def test_an_export_is_plain_files_that_onnx_loads(cache, tmp_path):
    for batch in (1, 2):
        result = cache.compile(layers(), options={"artifact_format": "onnx"}, **shapes(batch))
    result.save(tmp_path / "out")
    assert {path.name: path.stat().st_nlink for path in (tmp_path / "out").iterdir()} == {
        "model.onnx": 1, "graphkey-weights.bin": 1, "graphkey.json": 1,
    }  # fmt: skip
    assert len(onnx.load(tmp_path / "out" / "model.onnx").graph.initializer) == 8


def test_weights_inside_subgraphs_are_moved_too(cache):
    model = parse(
        "g (float[1, 512] x, bool c) => (float[1, 512] y) { y = If(c) <"
        "then_branch = a () => (float[1, 512] p) { p = MatMul(x, u) },"
        "else_branch = b () => (float[1, 512] q) { m = MatMul(x, v) q = Add(m, small) }> }"
    )
    branches = [attribute.g for attribute in model.graph.node[0].attribute]
    for graph, name, value, shape in (
        (0, "u", 1, (512, 512)),
        (1, "v", 2, (512, 512)),
        (1, "small", 3, 512),
    ):
        array = np.full(shape, value, np.float32)
        branches[graph].initializer.append(onnx.numpy_helper.from_array(array, name))
    cache.compile(model)
    result, x = cache.compile(model), np.ones((1, 512), np.float32)
    assert len(list(result.path.glob("graphkey-weights-*.bin"))) == 2
    assert [result.run({"x": x, "c": np.array(c)})["y"].max() for c in (True, False)] == [512, 1027]
