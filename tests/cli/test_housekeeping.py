"""`cache ls`, `show` and `rm`, and `bench`."""

import pytest

import graphkey
from tests.support.models import layers, save, save_scaler, scaler
from tests.support.processes import cli, cli_json, error_line


def test_ls_tells_apart_files_of_one_name(cache, tmp_path):
    hub = tmp_path / "hub" / "models--acme--tiny" / "snapshots" / "0a1b" / "onnx"
    cache.compile(save_scaler(hub, 4))
    cache.compile(path := save_scaler(tmp_path / "encoder"), shapes={"x": [8, 512]})
    cache.compile(path, options={"graph_optimization_level": "basic"})
    _, basic, shaped, downloaded = map(str.split, cli("cache", "ls").stdout.splitlines())
    assert (basic[1], basic[3], basic[-1]) == (
        "encoder/model.onnx",
        "-",
        "graph_optimization_level=ORT_ENABLE_BASIC",
    )
    assert (shaped[3], shaped[-1]) == ("x=8x512", "graph_optimization_level=ORT_ENABLE_ALL")
    assert downloaded[1] == "hf://acme/tiny/onnx/model.onnx"
    assert "=" not in downloaded[-1]


def test_show_gives_the_whole_key(cache):
    result = cache.compile(scaler(), shapes={"x": [8, 512]})
    shown = cli_json("cache", "show", result.key[:6].upper())
    assert (shown["key"], shown["path"], shown["components"]) == (
        result.key,
        str(result.path),
        result.key.components,
    )
    assert ["input", "x", "8x512"] in map(
        str.split, cli("cache", "show", result.key).stdout.splitlines()
    )
    assert "no key starts with 0000" in error_line(cli("cache", "show", "0000"))


def test_rm_takes_a_key_a_model_or_a_listed_name_and_all_or_nothing(cache, tmp_path):
    paths = [save_scaler(tmp_path / name, n) for n, name in enumerate("abc")]
    keys = [
        cache.compile(path, shapes=shapes).key for path in paths for shapes in ({}, {"x": [1, 512]})
    ]

    def left():
        return [index for index, key in enumerate(keys) if key in {e.key for e in cache.entries()}]

    assert "does not exist" in error_line(cli("cache", "rm", keys[0][:8], "d/model.onnx"))
    assert len(cli_json("cache", "rm", paths[0], "--dry-run")["entries"]) == 2
    assert left() == [0, 1, 2, 3, 4, 5]
    cli_json("cache", "rm", keys[0][:8], save_scaler(tmp_path, 1, name="copy.onnx"))
    assert left() == [1, 4, 5]
    paths[2].unlink()
    cli_json("cache", "rm", "c/model.onnx")
    assert left() == [1]
    assert cache.compile(paths[0]).reason == "removed"


@pytest.mark.slow
def test_bench_measures_in_a_cache_of_its_own(tmp_path):
    path = save(layers(4, 512), tmp_path / "m.onnx")
    found = cli_json("bench", path, "--dim", "batch=1")
    assert (found["outcome"], found["backend"]) == ("hit", "onnxruntime")
    assert found["disk_bytes"] > 4 * 512 * 512 * 4
    assert min(found["plain_seconds"], found["hit_seconds"]) > 0
    assert found["verdict"].startswith(
        "The cache helps" if found["helps"] else "The cache does not help"
    )
    assert graphkey.Cache().stats().misses == 0
    assert "unknown input" in error_line(cli("bench", path, "--shape", "q=1"))


@pytest.mark.slow
def test_bench_says_when_a_model_is_not_stored(tmp_path):
    option = f"optimized_model_filepath={tmp_path / 'saved.onnx'}"
    last = cli("bench", save_scaler(tmp_path), "--option", option).stdout.splitlines()[-1]
    assert last.startswith("The cache does not help, as the model is not stored: the option")
