"""What a release promises to every later one. Add to these lists and fixtures; never edit them."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import graphkey
from graphkey import plugin
from graphkey._base.settings import Settings
from graphkey._cli import main
from graphkey._core.process import ProcessCache
from tests.support import pinned
from tests.support.models import factor_of, save_scaler, scaler
from tests.support.processes import ROOT

DATA = ROOT / "tests" / "data"


def test_the_public_names():
    assert set(graphkey.__all__) == {
        "Backend", "Cache", "DedupPass", "Fingerprint", "GraphkeyError", "IdGenerator", "InferenceSession",
        "Request", "Result", "SessionOptions", "UncacheableError", "__version__",
        "convert", "dedup", "diff", "dot", "fingerprint", "install", "partition",
        "Frontend", "ModelError", "subscribe",
    }  # fmt: skip
    assert all(getattr(graphkey, name) for name in graphkey.__all__)


ENTRY = "key source backend size created last_used compile_seconds problem proof model components"
# Each command's fields, with those of the items that it lists.
JSON = [
    ("hash a.onnx", "file structure computation model"),
    ("compile a.onnx", "outcome reason key path tier seconds seconds_saved pieces_reused pieces_built verified"),
    ("explain a.onnx", "outcome reason key components"),
    ("backends", "backends name version target problem"),
    ("diff a.onnx b.onnx", "same level agreement findings kind where message change layer plumbing equivalent weights_shared weights form interface operators"),
    ("dedup a.onnx --dry-run", "nodes_before nodes_after nodes_saved bytes_before bytes_after bytes_saved changed"),
    ("convert a.onnx -o a.ort", "format size verified agreement max_difference"),
    ("partition a.onnx", "partitions index digest supported inputs outputs types nodes operators"),
    ("warm warm.toml", "results model backend shapes hardware status detail seconds name"),
    ("keygen", "private_file public_file public_key"),
    ("cache ls", f"entries {ENTRY}"),
    ("cache export -o a.tar", f"entries {ENTRY}"),
    ("cache stats", "directory entries size max_size hits misses bypasses miss_reasons bypass_reasons seconds_saved seconds_lost models model backend"),
    ("cache show a.onnx", f"path {ENTRY}"),
    ("cache rm a.onnx", f"entries freed_bytes dry_run stuck {ENTRY}"),
    ("bench a.onnx", "model backend outcome reason plain_seconds hit_seconds miss_seconds plain_private_bytes hit_private_bytes disk_bytes helps verdict"),
    ("selftest --backend onnxruntime", "version system skipped accepted checks backend device name passed detail"),
    ("cache verify", "checked damaged"),
    ("cache prune --max-size 0", f"entries freed_bytes dry_run stuck {ENTRY}"),
]  # fmt: skip


@pytest.mark.parametrize(("command", "fields"), JSON, ids=[command for command, _ in JSON])
def test_the_fields_of_the_json(command, fields, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cache.compile(save_scaler(tmp_path, 2.0, name="a.onnx"))
    save_scaler(tmp_path, 3.0, name="b.onnx")
    (tmp_path / "warm.toml").write_text('models = ["a.onnx"]')
    printed = json.loads(CliRunner().invoke(main.graphkey, [*command.split(), "--json"]).stdout)
    items = [item for value in printed.values() if isinstance(value, list) for item in value]
    assert set(printed).union(*items) == set(fields.split())


def test_the_fields_of_an_event(cache):
    unsubscribe = graphkey.subscribe((events := []).append)
    cache.compile(scaler())
    unsubscribe()
    fields = "model backend outcome reason key tier seconds seconds_saved direct program"
    assert events[0]._fields == tuple(fields.split())


def stored_artifact(cache):
    key = cache.key(scaler(), "stored", {"x": [1, 512]}, {"level": 2}, architecture="any")
    return (cache.get_or_build(key, pytest.fail).path / "artifact").read_bytes()


def test_a_cache_of_format_1_opens_whole(tmp_path):
    directory = shutil.copytree(DATA / "format-1" / "cache", tmp_path / "cache")
    cache = graphkey.Cache(directory, shared=True)  # a checkout's modes depend on the umask
    assert [(entry.backend, entry.problem) for entry in cache.verify()] == [("stored", None)]
    assert stored_artifact(cache) == b"kept by format 1\n"


def test_a_signed_bundle_of_format_1_imports():
    cache = graphkey.Cache(trusted_keys=DATA / "format-1" / "writer.pub")
    cache.import_bundle(DATA / "format-1" / "bundle.tar")
    assert stored_artifact(cache) == b"kept by format 1\n"


def test_a_paddle_programs_digest_stays():
    expected = "5a65d026beb0c820baa501f4fd417c5c9344a17f58db9e00a9e33d24e3dce16e"
    assert graphkey.fingerprint(DATA / "paddle" / "model").model == expected


def test_a_partitions_digest_stays():
    assert (
        graphkey.partition(scaler(), {"Mul"})[0].digest
        == "e1650377cce8de1af6957b90d5ff45e38c40c898e7a8bfa7575f5260a6f1f13d"
    )


# As version 0.2.0 made them.
ONNXRUNTIME_KEYS = {
    "plain": "197244c55562f8c99652f361244d2b928a5af5813aa2f0d26e16196e7f162cbf",
    "shapes": "4f1aca8a50f95200de34349b3bfdd9f106262610f3c1b37fcba822b5b8029235",
    "lists": "17619cba39b8f7d59a78f80f93c52bcb50f95e75c6c9580eda8fcbdb94a45ac1",
    "file": "92101582aec81fe64a6dcf94ba93e323a967fce569cdc87d779d96a4cca2a930",
    "calls": "6715f76b20f8a0369263b88577a6daf2296fe35d4ea8f6b8b0d60079b3fb2b1e",
}
STORED = DATA / "format-1" / "onnxruntime"


@pytest.mark.parametrize("name", ONNXRUNTIME_KEYS)
def test_onnxruntimes_keys_stay(name, cache, tmp_path, monkeypatch):
    pinned.pin_the_machine(monkeypatch)
    assert cache.key(scaler(), **pinned.requests(tmp_path)[name]) == ONNXRUNTIME_KEYS[name]


@pytest.mark.parametrize("kept_in", ["cache", "bundle", "remote"])
def test_a_sound_onnxruntime_entry_of_format_1_hits(kept_in, tmp_path, monkeypatch):
    pinned.pin_the_machine(monkeypatch)
    settings = {"trusted_keys": STORED / "writer.pub", "shared": True}
    if kept_in == "cache":
        shutil.copytree(STORED / "cache", tmp_path / "cache")
    elif kept_in == "remote":
        settings["remote"] = str(STORED / "remote")
    cache = graphkey.Cache(tmp_path / "cache", **settings)
    if kept_in == "bundle":
        cache.import_bundle(STORED / "bundle.tar")
    result = cache.compile(scaler(), options=pinned.PORTABLE)
    assert (result.outcome, factor_of(result)) == ("hit", 2)


@pytest.mark.parametrize("name", ["copies", "denormal"])
def test_an_entry_that_may_be_wrong_opens_and_misses_once_with_a_reason(
    name, tmp_path, monkeypatch
):
    pinned.pin_the_machine(monkeypatch)
    cache = graphkey.Cache(shutil.copytree(STORED / "cache", tmp_path / "cache"), shared=True)
    assert [entry.problem for entry in cache.verify()] == [None] * 3
    results = [cache.compile(pinned.STORED[name], options=pinned.PORTABLE) for _ in "12"]
    assert [result.outcome for result in results] == ["miss", "hit"]
    assert results[0].reason == "an earlier graphkey could get this kind of entry wrong"


def test_the_names_for_plugins():
    assert set(plugin.__all__) >= {
        "Backend", "Completed", "Conditions", "Cost", "Draft", "Entry", "Frontend", "HookedJob", "IndexedJob", "Jit", "Job", "Key",
        "Manifest", "Mismatch", "ModelError", "Outcome", "OwnError", "Patch", "Patches", "Reason", "Request", "Source", "Subject",
        "UncacheableError", "Verdict", "carry", "check_version", "cpu", "environment", "file_digest", "intercept", "open_source",
        "option_text", "report_failure",
    }  # fmt: skip


def test_the_public_graph():
    from graphkey import graph

    assert set(graph.__all__) == {
        "ABSENT", "Attribute", "Graph", "Model", "Node", "Operator", "Port", "Source", "Tensor", "Traits", "Value", "ValueType",
    }  # fmt: skip


def test_an_exported_programs_digest_stays():
    expected = "afcc096fa564ac927f185cb53eef8e3387f5445626ae9d583e63d182dbe9db94"
    assert graphkey.fingerprint(DATA / "pt2" / "model.pt2").model == expected


def shared_keys(cache):
    return [cache.key(scaler(), "stored", {"x": [n, 512]}, architecture="any") for n in (1, 2)]


@pytest.mark.parametrize("kept_in", ["bundle", "remote"])
def test_entries_of_format_2_that_share_a_file_open_whole(kept_in):
    stored = DATA / "format-2"
    remote = str(stored / "remote") if kept_in == "remote" else None
    cache = graphkey.Cache(trusted_keys=stored / "writer.pub", remote=remote)
    if kept_in == "bundle":
        cache.import_bundle(stored / "bundle.tar")
    for number, key in enumerate(shared_keys(cache)):
        folder = cache.get_or_build(key, pytest.fail).path
        assert [(folder / name).read_bytes() for name in ("own", "shared")] == [
            b"%d" % number,
            bytes(65536),
        ]


@pytest.mark.parametrize("kept_in", ["cache", "bundle", "remote"])
def test_an_index_leads_to_its_candidate(kept_in, cache_dir, monkeypatch):
    stored = DATA / "format-2" / "index"
    monkeypatch.setenv("GRAPHKEY_TRUSTED_KEYS", str(stored / "writer.pub"))
    monkeypatch.setenv("GRAPHKEY_SHARED", "1")
    if kept_in == "cache":
        shutil.copytree(stored / "cache", cache_dir)
    elif kept_in == "bundle":
        graphkey.Cache().import_bundle(stored / "bundle.tar")
    else:
        monkeypatch.setenv("GRAPHKEY_REMOTE", str(stored / "remote"))
    cache = ProcessCache.of(Settings.load())
    [(key, when)] = cache.candidates(plugin.Key({"trace of": "kept"}, {}))
    found = Path(cache.entry(key).file("artifact")).read_bytes()
    assert (when, found) == ({"sizes": [1, 2]}, b"found by an index\n")


@pytest.mark.parametrize("kept_in", ["cache", "bundle", "remote"])
def test_what_0_4_0_stored_for_pytorch_and_jax_opens_whole(kept_in, cache_dir):
    stored = DATA / "release-0.4.0"
    remote = str(stored / "remote") if kept_in == "remote" else None
    cache = graphkey.Cache(trusted_keys=stored / "writer.pub", shared=True, remote=remote)
    keys = sorted(path.name for path in stored.glob("cache/*/entries/*"))
    if kept_in == "cache":
        shutil.copytree(stored / "cache", cache_dir)
    elif kept_in == "bundle":
        cache.import_bundle(stored / "bundle.tar")
    assert all(map(cache._cache.entry, keys))
    entries = cache.verify()
    assert [entry.problem for entry in entries] == [None] * len(entries)
    assert {"inductor", "jax"} <= {entry.backend for entry in entries}
    assert any("trace of" in entry.components for entry in entries)
