"""Models as people have them: many, in folders, on the Hub, and as other libraries' objects."""

import hashlib
import http.server
import json
import shutil

import numpy as np
import onnx_ir
import pytest

import graphkey
from tests.support.models import factor_of, parse, save, save_scaler, scaler
from tests.support.processes import ROOT, cli, cli_json, error_line
from tests.support.servers import http_server

TWO_FREE = parse(
    "g (float[batch, length] a, float[batch, 3] b) => (float[batch, n] y) { y = Concat <axis=1> (a, b) }"
)


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_folder_stands_for_its_models(tmp_path):
    first, second = (
        save_scaler(tmp_path / "a", external=True),
        save_scaler(tmp_path / "b" / "c", 3, name="M.ONNX"),
    )
    shutil.copytree(ROOT / "tests" / "data" / "paddle", tmp_path / "paddle")
    for stray in ("._model.onnx", "config.json", "pom.xml", ".git/x.onnx"):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("{}")
    hashed = [line["file"] for line in lines(cli("hash", tmp_path, "--json"))]
    assert hashed == [str(first), str(second), str(tmp_path / "paddle" / "model.json")]
    compiled = lines(cli("compile", tmp_path, first, "--json"))
    assert [(line["file"], line["outcome"]) for line in compiled] == [
        (str(first), "miss"),
        (str(second), "miss"),
    ]
    assert (
        cli("explain", first, second).stdout.splitlines()[1]
        == f"{second}: hit: found in the local cache"
    )
    assert "-o takes one model" in error_line(cli("compile", tmp_path, "-o", tmp_path / "out"))
    assert "holds no model that the backend takes" in error_line(
        cli("compile", tmp_path / "paddle")
    )


def test_one_bad_file_does_not_stop_the_rest(tmp_path):
    done = cli("compile", tmp_path / "gone.onnx", save_scaler(tmp_path), "--json")
    assert (done.returncode, [line["outcome"] for line in lines(done)]) == (2, ["miss"])
    assert done.stderr == f"error: {tmp_path / 'gone.onnx'} does not exist.\n"


@pytest.fixture
def hub(tmp_path):
    """The variables that lead huggingface_hub to a server with the files of a folder."""
    root = tmp_path / "served"

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            parts = self.path.partition("?")[0].split("/")
            if parts[1] == "api":
                files = [
                    p.relative_to(root / parts[4]).as_posix()
                    for p in (root / parts[4]).rglob("*.*")
                ]
                body = json.dumps(
                    [{"type": "file", "path": f, "size": 1, "oid": "0"} for f in files]
                ).encode()
            else:
                path = root.joinpath(parts[2], *parts[5:])
                body = path.read_bytes() if path.is_file() else None
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header(
                *(
                    ("X-Error-Code", "EntryNotFound")
                    if body is None
                    else ("ETag", hashlib.sha256(body).hexdigest())
                )
            )
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD() or b"")

    save_scaler(root / "usual" / "onnx", external=True)
    for name in ("one/a.onnx", "two/a.onnx", "two/b.onnx"):
        save_scaler(root, 3, name=name)
    with http_server(Hub) as server:
        yield {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1", "HF_TOKEN": "dummy",
            "HF_HUB_ETAG_TIMEOUT": "60", "HF_HUB_DOWNLOAD_TIMEOUT": "60",
            "HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "home" / "hub"), "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        }  # fmt: skip


def test_a_hub_model_comes_with_its_external_data_and_then_works_offline(hub, cache):
    assert cli_json("compile", "hf://acme/usual", env=hub)["outcome"] == "miss"
    assert cache.entries()[0].model == "hf://acme/usual/onnx/model.onnx"
    assert factor_of(result := cache.compile(scaler())) == 2 and result.outcome == "hit"
    offline = hub | {"HF_HUB_OFFLINE": "1"}
    for name in ("hf://acme/usual", "hf://acme/usual@main/onnx/model.onnx"):
        assert cli_json("explain", name, env=offline)["outcome"] == "hit"


def test_a_repository_with_several_models_lists_them(hub):
    assert (
        cli_json("hash", "hf://acme/one", env=hub)["model"] == graphkey.fingerprint(scaler(3)).model
    )
    assert "has 2 models. Name one, such as" in error_line(cli("hash", "hf://acme/two", env=hub))
    assert "cannot be downloaded" in error_line(cli("hash", "hf://acme/two/c.onnx", env=hub))
    assert "hf://OWNER/REPO" in error_line(cli("hash", "hf://acme", env=hub))


@pytest.mark.real_models
def test_and_so_on_the_real_hub():
    name = "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
    found = cli_json("explain", name, "--dim", "batch_size=1")
    assert found["components"]["input input_ids"] == "1xsequence_length"


@pytest.mark.parametrize("external", [False, True])
def test_an_onnx_ir_model_is_the_same_as_its_file(external, cache, tmp_path, monkeypatch):
    model = onnx_ir.load(path := save_scaler(tmp_path / "a", external=external))
    monkeypatch.chdir(save_scaler(tmp_path / "other weights", 9, external=True).parent)
    assert graphkey.fingerprint(model) == graphkey.fingerprint(path)
    assert graphkey.diff(model, path, "model").same
    assert (
        factor_of(graphkey.Cache(disable=True).compile(model))
        == factor_of(cache.compile(model))
        == 2
    )
    assert factor_of(graphkey.InferenceSession(model)) == 2


def test_an_onnx_program_is_the_same_as_its_file(cache, tmp_path):
    pytest.importorskip("onnxscript")
    from tests.support.torch_modules import X, torch

    module = torch.nn.Linear(4, 2).eval()
    program = torch.onnx.export(module, (X,), dynamo=True, verbose=False)
    program.save(tmp_path / "m.onnx")
    assert graphkey.fingerprint(program) == graphkey.fingerprint(tmp_path / "m.onnx")
    [y] = cache.compile(program).run({"input": X.numpy()}).values()
    np.testing.assert_allclose(y, module(X).detach(), rtol=1e-5)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_dimension_is_fixed_by_name_and_the_others_stay_free(backend, cache):
    pytest.importorskip(backend)
    result = cache.compile(TWO_FREE, backend, dims={"batch": 2})
    assert result.run({"a": np.ones((2, 5), "f"), "b": np.ones((2, 3), "f")})["y"].shape == (2, 8)
    with pytest.raises(Exception, match=r"(?i)dimension|shape"):
        result.run({"a": np.ones((1, 5), "f"), "b": np.ones((1, 3), "f")})
    by_shape = cache.key(TWO_FREE, backend, {"a": [2, 7], "b": [2, 3]})
    assert cache.key(TWO_FREE, backend, dims={"batch": 2, "length": "7"}) == by_shape != result.key


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compile m.onnx --dim bacth=1", "unknown dimension 'bacth'. Did you mean 'batch'?"),
        ("compile m.onnx --dim batch=-1", "takes a whole number"),
        ("compile m.onnx --dim batch=1 --shape a=2x2", "contradicts"),
        (
            "compile m.onnx --option graph_optimisation_level=basic",
            "Did you mean 'graph_optimization_level'?",
        ),
        ("explain m.onnx --option provider=CPUExecutionProvider", "Did you mean 'providers'?"),
        ("stats", "Did you mean 'cache stats'?"),
        ("prnue", "Did you mean 'cache prune'?"),
        ("hash m.tflite", "is a TFLite (LiteRT) model"),
        ("hash m.gguf", "is a GGUF file"),
    ],
)
def test_a_near_miss_is_named(words, message, tmp_path):
    save(TWO_FREE, tmp_path / "m.onnx")
    (tmp_path / "m.tflite").write_bytes(b"\x1c\0\0\0TFL3\x14\0 \0" + bytes(60))
    (tmp_path / "m.gguf").write_bytes(b"GGUF\3\0\0\0" + bytes(60))
    assert message in error_line(cli(*words.split(), cwd=tmp_path))


@pytest.mark.parametrize("name", ["acme/usual@refs/pr/3/onnx/model.onnx", "models/acme/usual"])
def test_hub_names_are_read_as_the_hubs_library_reads_them(name, hub):
    found = cli_json("hash", f"hf://{name}", env=hub)
    assert found["model"] == graphkey.fingerprint(scaler()).model
