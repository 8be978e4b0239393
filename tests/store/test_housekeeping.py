import os
import shutil
import time

import pytest

import graphkey
from graphkey import Cache
from graphkey._store import counters
from graphkey._store.entries import Store
from tests.support.indexed import rounded
from tests.support.models import disk_bytes, disk_room, factor_of, layers, save_scaler, scaler


def age(result, days):
    then = time.time() - days * 86400
    os.utime(result.path.parent, (then, then))


def bulky(factor):
    model = scaler(factor)
    model.graph.initializer[0].dims[:] = [200, 512]
    model.graph.initializer[0].raw_data *= 200
    return model


def test_entries_say_what_they_are(cache, tmp_path):
    result = cache.compile(save_scaler(tmp_path, name="encoder.onnx"))
    [entry] = cache.entries()
    assert (entry.key, entry.source, entry.backend) == (result.key, "encoder.onnx", "onnxruntime")
    assert entry.size == sum(p.stat().st_size for p in result.path.parent.rglob("*") if p.is_file())
    assert entry.compile_seconds > 0
    assert entry.last_used == pytest.approx(time.time(), abs=60)


def test_stats_count_misses_by_reason(cache, monkeypatch):
    monkeypatch.setattr(counters, "_FOLD_BYTES", 100)
    for factor in (2, 2, 3, 4, 2, 2, 2):
        cache.compile(scaler(factor))
    stats = cache.stats()
    assert (stats.hits, stats.misses, stats.entries) == (4, 3, 3)
    assert stats.miss_reasons == {"new": 1, "weights": 2}


def test_the_size_limit_evicts_the_least_recently_used():
    cache = Cache(max_size="1 MB")
    first, second = cache.compile(bulky(1)), cache.compile(bulky(2))
    age(first, 2)
    age(second, 1)
    cache.compile(bulky(1))
    third = cache.compile(bulky(3))
    assert {entry.key for entry in cache.entries()} == {first.key, third.key}


def test_an_artifact_over_the_limit_is_not_kept_until_the_limit_is_raised(warnings_logged):
    for _ in range(2):
        result = Cache(max_size="100k").compile(bulky(2))
        assert (result.outcome, factor_of(result)) == ("bypass", 2)
    assert len(warnings_logged()) == 1
    assert Cache().compile(bulky(2)).outcome == "miss"


def test_prune_by_age_and_its_dry_run(cache):
    old, new = cache.compile(scaler(1)), cache.compile(scaler(2))
    age(old, 40)
    for dry_run, left in ((True, {old.key, new.key}), (False, {new.key})):
        removal = cache.prune(max_age="30d", dry_run=dry_run)
        assert [entry.key for entry in removal.entries] == [old.key]
        assert {entry.key for entry in cache.entries()} == left


def test_memos_and_aliases_are_collected_without_any_compile(cache_dir, monkeypatch):
    monkeypatch.setenv("GRAPHKEY_MAX_SIZE", "5k")
    for factor in range(40):
        graphkey.fingerprint(scaler(factor))
    assert 0 < sum(path.stat().st_size for path in cache_dir.glob("*/aliases/*")) <= 5000


def test_verify_finds_and_removes_what_is_damaged(cache):
    good, bad = cache.compile(scaler(1)), cache.compile(scaler(2))
    next(bad.path.iterdir()).write_bytes(b"junk")
    assert {e.key: bool(e.problem) for e in cache.verify()} == {good.key: False, bad.key: True}
    assert [entry.key for entry in cache.entries()] == [good.key]


def test_nothing_that_graphkey_did_not_write_is_deleted(cache, cache_dir, tmp_path):
    cache.compile(scaler())
    cache.compile(scaler())
    (tmp_path / "outside.txt").write_text("mine")
    [root] = cache_dir.iterdir()
    (root / "entries" / ("0" * 64)).symlink_to(tmp_path)
    places = [cache_dir / "entries", cache_dir / ("a" * 64), root, *root.glob("*/")]
    mine = [place / "thesis.txt" for place in places] + [tmp_path / "outside.txt"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
        os.utime(path, (0, 0))
    cache.verify()
    cache.prune(max_size=0, max_age=0)
    cache.clear()
    assert cache.entries() == []
    assert [path.read_text() for path in mine] == ["mine"] * len(mine)


@pytest.mark.posix
def test_a_cache_that_was_copied_without_its_links_is_pruned(cache, tmp_path):
    for number in range(4):
        cache.compile(layers(changed=[number]))
    shutil.copytree(cache.directory, tmp_path / "copy")
    assert disk_bytes(cache.directory) < 5_000_000 < disk_bytes(tmp_path / "copy")
    assert Cache(tmp_path / "copy", max_size="5M").compile(layers(changed=[3])).outcome == "hit"
    assert disk_bytes(tmp_path / "copy") < 5_000_000


def fill_with_small_entries(numbers, **settings):
    for number in numbers:
        rounded(0, f"option {number}", **settings)  # a candidate and its index


@pytest.mark.posix
def test_small_entries_count_as_the_disk_counts_them(cache, cache_dir):
    fill_with_small_entries(range(100))
    assert disk_room(cache_dir) <= 1.1 * cache.stats().size


@pytest.mark.parametrize("can_detach", [True, False])
def test_one_start_evicts_only_a_few_entries_of_a_large_store(can_detach, cache, monkeypatch):
    fill_with_small_entries(range(400))
    limit, removed, remove = cache.stats().size, [], Store.remove
    monkeypatch.setattr("graphkey._base.processes.can_detach", lambda: can_detach)
    monkeypatch.setattr(Store, "remove", lambda *given: removed.append(given) or remove(*given))
    fill_with_small_entries([400], max_size=limit)
    assert len(removed) <= (1 if can_detach else 40)
    deadline = time.monotonic() + 60
    while cache.stats().size > limit and time.monotonic() < deadline:
        time.sleep(0.1)
    assert cache.stats().size <= limit
    assert rounded(0, "option 400") == ("hit", 0)
