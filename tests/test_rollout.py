"""Each earlier release, taken from the history, stores what this one then opens."""

import io
import shutil
import subprocess
import tarfile

import pytest

import graphkey
from tests.support.models import assert_runs_as_plain, layers, save
from tests.support.processes import ROOT, cli, cli_json


@pytest.fixture(
    scope="module",
    params=[("5bdcb04", "0.2.0"), ("8fa95e6", "0.3.0"), ("4789694", "0.4.0"), ("f1e61bc", "0.5.0")],
    ids=lambda p: p[1],
)
def old(request, tmp_path_factory):
    """The variables under which `python -m graphkey` is that release."""
    commit, version = request.param
    pytest.importorskip("filelock")  # which those releases need
    if not shutil.which("git"):
        pytest.skip("needs git")
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's history")
    folder = tmp_path_factory.mktemp("old")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    env = {"PYTHONPATH": str(folder / "src")}
    assert cli("--version", env=env).stdout == f"graphkey {version}\n"
    return env


@pytest.fixture
def models(tmp_path):
    return [
        save(layers(changed=changed), tmp_path / f"{n}.onnx")
        for n, changed in enumerate([[], [1], [2]])
    ]


def test_its_cache_hits_whole_and_keeps_its_counts(old, models, cache):
    assert [cli_json("compile", models[0], env=old)["outcome"] for _ in "12"] == ["miss", "hit"]
    results = [cache.compile(path) for path in models]
    assert [result.outcome for result in results] == ["hit", "miss", "miss"]
    assert_runs_as_plain(results[0].load(), models[0])
    assert cli_json("cache", "verify") == {"checked": 3, "damaged": []}
    assert (cache.stats().hits, cache.stats().misses) == (2, 3)


def test_its_remote_and_its_bundle_hit(old, models, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKEY_TRUST_UNSIGNED", "1")
    remote, theirs = str(tmp_path / "remote"), old | {"GRAPHKEY_DIR": str(tmp_path / "theirs")}
    cli_json("compile", models[0], env=theirs | {"GRAPHKEY_REMOTE": remote})
    cli_json("cache", "export", "-o", tmp_path / "b.tar", env=theirs)
    fetching = graphkey.Cache(tmp_path / "a", remote=remote)
    fetching.prune(max_age="1d", remote=True)
    assert fetching.compile(models[0]).tier == "remote"
    cli_json("cache", "import", tmp_path / "b.tar")
    assert graphkey.Cache().compile(models[0]).outcome == "hit"
