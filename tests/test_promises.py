"""What a release promises to every later one. Add to these lists and fixtures; never edit them."""

import shutil

import pytest

import graphkey
from tests.support.models import scaler
from tests.support.processes import ROOT

DATA = ROOT / "tests" / "data"


def test_the_public_names():
    assert set(graphkey.__all__) == {
        "Backend", "Cache", "DedupPass", "Fingerprint", "GraphkeyError", "IdGenerator", "InferenceSession",
        "Request", "Result", "SessionOptions", "UncacheableError", "__version__",
        "convert", "dedup", "diff", "dot", "fingerprint", "install", "partition",
    }  # fmt: skip
    assert all(getattr(graphkey, name) for name in graphkey.__all__)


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
