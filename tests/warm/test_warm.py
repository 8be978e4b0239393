import contextlib
import os
import sys

import pytest

import graphkey
from graphkey._warm.tasks import read_list
from graphkey._warm.warm import warm
from tests.support import servers
from tests.support.models import factor_of, save_scaler, scaler
from tests.support.processes import cli, cli_json

MANIFEST = """
[[model]]
path = "good-*.onnx"
shapes = [{ x = "1x512" }, { x = [4, 512] }]
options.onnxruntime.session.disable_prepacking = 1
"""


@pytest.fixture
def manifest(tmp_path):
    for factor in (2, 3):
        save_scaler(tmp_path, factor, name=f"good-{factor}.onnx")
    (tmp_path / "warm.toml").write_text(MANIFEST)
    return tmp_path / "warm.toml"


def statuses(*arguments, status=0, **options):
    return [
        row["status"] for row in cli_json("warm", *arguments, status=status, **options)["results"]
    ]


def from_elsewhere(folder):
    options = {"session.disable_prepacking": "1"}
    result = graphkey.Cache(folder).compile(scaler(3), shapes={"x": [1, 512]}, options=options)
    return result.tier, factor_of(result)


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKEY_REMOTE", (tmp_path / "remote").as_uri())
    monkeypatch.setenv("GRAPHKEY_TRUST_UNSIGNED", "1")
    return tmp_path / "remote" / "graphkey-v2"


def test_it_goes_on_past_a_bad_model_skips_what_exists_and_checks(manifest, cache):
    assert (statuses(manifest, "--check", status=1), cache.entries()) == (["missing"] * 4, [])
    manifest.write_text('[[model]]\npath = "absent.onnx"\n' + MANIFEST)
    done = cli("warm", manifest)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "4 built, 1 failed")
    assert "absent.onnx does not exist" in done.stdout
    manifest.write_text(MANIFEST)
    assert statuses(manifest) == statuses(manifest, "--check") == ["cached"] * 4


def test_what_is_only_local_gets_published(manifest, tmp_path, request):
    manifest.write_text(MANIFEST.replace("*", "3"))
    statuses(manifest)
    request.getfixturevalue("remote")
    assert statuses(manifest) == ["cached"] * 2
    assert from_elsewhere(tmp_path / "elsewhere") == ("remote", 3)


def site(folder, code):
    """An environment in which each Python first runs `code`."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder)}


def on_reading(name, action):
    return f"import os, sys\nsys.addaudithook(lambda event, given: event == 'open' and '{name}' in str(given[0]) and {action})\n"


def test_a_compiler_that_crashes_fails_its_task_alone(manifest, tmp_path):
    crashing = site(tmp_path / "site", on_reading("good-2.onnx", "os._exit(11)"))
    assert statuses(manifest, status=1, env=crashing) == ["failed", "failed", "built", "built"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no model"),
        ('[[model]]\npth = "a"', "unknown key 'pth'. Did you mean 'path'"),
        ('models = ["a"]\nbackends = ["openvion"]', "Did you mean 'openvino'"),
        ('models = ["a"]\nshapes = ["1x2"]', "shapes lists tables"),
        ('models = ["a"]\nshapes = { x = "big" }', "not a shape"),
    ],
)
def test_a_bad_manifest_is_named(text, message, manifest):
    manifest.write_text(text)
    with pytest.raises(graphkey.GraphkeyError, match=f"warm.toml: .*{message}"):
        warm(manifest)


@contextlib.contextmanager
def cluster(folder, *worker_environments, scheduler_environment=None):
    distributed = pytest.importorskip("distributed")
    [port] = servers.free_ports()
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with contextlib.ExitStack() as stack:
        scheduler = [*dask, "scheduler", "--port", port, *local]
        stack.enter_context(
            servers.running(scheduler, env=os.environ | (scheduler_environment or {}))
        )
        for number, environment in enumerate(worker_environments):
            own = {name: value for name, value in os.environ.items() if name != "GRAPHKEY_REMOTE"}
            own |= environment | {"GRAPHKEY_DIR": str(folder / f"worker-{number}")}
            stack.enter_context(
                servers.running(
                    [*dask, "worker", address, "--no-nanny", "--nthreads", 1, *local], env=own
                )
            )
        with distributed.Client(address, timeout=90) as client:
            client.wait_for_workers(len(worker_environments), timeout=90)
        yield address


OTHER_CPU = "import graphkey._base.hardware as h\nh._from_proc = lambda: ('another', {'sse2'})\n"


@pytest.mark.slow
def test_each_kind_of_hardware_compiles_each_task_once(manifest, remote, tmp_path):
    with cluster(tmp_path, {}, site(tmp_path / "site", OTHER_CPU)) as address:
        rows = cli_json("warm", manifest, "--scheduler", address)["results"]
        assert ([row["status"] for row in rows], len({row["hardware"] for row in rows})) == (
            ["built"] * 8,
            2,
        )
        assert statuses(manifest, "--scheduler", address) == ["cached"] * 8
    assert len(list(remote.glob("records/*"))) == 8
    assert from_elsewhere(tmp_path / "elsewhere") == ("remote", 3)


@pytest.mark.parametrize("last_of_its_kind", [False, True])
@pytest.mark.slow
def test_it_goes_on_past_a_dead_worker(last_of_its_kind, manifest, remote, tmp_path, monkeypatch):
    monkeypatch.setattr("graphkey._warm.cluster.REPLACEMENT_SECONDS", 1)
    fatal = on_reading("good-", "(os.kill(os.getppid(), 9), os._exit(1))")
    with cluster(
        tmp_path, {}, site(tmp_path / "site", OTHER_CPU * last_of_its_kind + fatal)
    ) as address:
        rows = warm(manifest, scheduler=address)
    assert sorted(row.status for row in rows) == ["built"] * 4 + ["failed"] * 4 * last_of_its_kind


@pytest.mark.parametrize("lacking", ["scheduler", "worker"])
@pytest.mark.slow
def test_only_the_workers_need_graphkey(lacking, manifest, remote, tmp_path):
    without = site(tmp_path / "site", "import sys; sys.modules['graphkey'] = None\n")
    environments = {"scheduler": {}, "worker": {}} | {lacking: without}
    with cluster(
        tmp_path, environments["worker"], scheduler_environment=environments["scheduler"]
    ) as address:
        rows = warm(manifest, scheduler=address)
    if lacking == "scheduler":
        assert [row.status for row in rows] == ["built"] * 4
    else:
        assert {row.detail.partition(":")[0] for row in rows} == {"a worker cannot run graphkey"}


@pytest.mark.slow
def test_a_file_that_the_bucket_lost_fails_the_check_and_is_mended(manifest, remote, tmp_path):
    statuses(manifest)
    for blob in remote.glob("blobs/*"):
        blob.unlink()
    assert cli("warm", manifest, "--check").returncode == 1
    statuses(manifest)
    assert cli("warm", manifest, "--check").returncode == 0
    assert from_elsewhere(tmp_path / "elsewhere") == ("remote", 3)


def test_a_models_options_add_to_the_files_and_no_backend_is_an_error(tmp_path):
    (manifest := tmp_path / "warm.toml").write_text(
        'options.onnxruntime = { a = 1, b = 1 }\n[[model]]\npath = "m.onnx"\noptions.onnxruntime.b = 2'
    )
    assert [task.options for task in read_list(manifest)] == [{"a": 1, "b": 2}]
    manifest.write_text('backends = []\nmodels = ["m.onnx"]')
    with pytest.raises(graphkey.GraphkeyError, match="backends is empty"):
        read_list(manifest)
