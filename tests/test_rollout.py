"""Version 0.2.0, taken from the history, beside this one on one folder and one remote."""

import io
import shutil
import subprocess
import tarfile

import pytest

import graphkey
from tests.support.models import assert_runs_as_plain, layers, save
from tests.support.processes import ROOT, cli, cli_json


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The variables under which `python -m graphkey` is 0.2.0."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    archive = subprocess.run(["git", "archive", "5bdcb04", "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's history")
    folder = tmp_path_factory.mktemp("old")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    env = {"PYTHONPATH": str(folder / "src")}
    assert cli("--version", env=env).stdout == "graphkey 0.2.0\n"
    return env


@pytest.fixture
def models(tmp_path):
    return [
        save(layers(changed=changed), tmp_path / f"{n}.onnx")
        for n, changed in enumerate([[], [1], [2]])
    ]


def test_both_hit_what_the_other_stored_in_one_folder(old, models, cache):
    assert cli_json("compile", models[0], env=old)["outcome"] == "miss"
    assert [cache.compile(path).outcome for path in models] == ["hit", "miss", "miss"]
    assert [cli_json("compile", path, env=old)["outcome"] for path in models] == ["hit"] * 3
    assert cli_json("cache", "verify", env=old) == {"checked": 3, "damaged": []}
    assert cli_json("cache", "stats", env=old)["hits"] == cache.stats().hits == 4
    assert len(cli_json("cache", "prune", "--max-size", "3M", env=old)["entries"]) == 2
    result = cache.compile(models[2])
    assert result.outcome == "hit"
    assert_runs_as_plain(result.load(), models[2])


def test_neither_harms_the_other_in_one_remote(old, models, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKEY_REMOTE", str(tmp_path / "remote"))
    monkeypatch.setenv("GRAPHKEY_TRUST_UNSIGNED", "1")

    def tier(path, env, name):
        done = cli("compile", path, env=env | {"GRAPHKEY_DIR": str(tmp_path / name)})
        assert (done.returncode, done.stderr) == (0, "")
        return "remote" if "remote cache" in done.stdout else None

    assert [tier(models[0], old, "a"), tier(models[1], {}, "b")] == [None, None]
    graphkey.Cache().prune(max_age="1d", remote=True)
    assert [tier(models[0], {}, "c"), tier(models[0], old, "d"), tier(models[1], old, "d")] == [
        "remote",
        "remote",
        None,
    ]
    assert len(cli_json("cache", "prune", "--remote", "--max-age", "0s", env=old)["entries"]) == 2
    assert tier(models[1], {}, "e") == "remote"
