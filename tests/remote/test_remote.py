import base64
import http.server
import os
import shutil
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphkey
from graphkey._remote.objects import Objects
from tests.support import servers
from tests.support.models import factor_of, save_scaler, scaler
from tests.support.processes import cli, cli_json, error_line, start

MISS, REMOTE_HIT = ("miss", None, 2), ("hit", "remote", 2)


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def use_remote(monkeypatch):
    def use(url, port=None):
        monkeypatch.setenv("GRAPHKEY_REMOTE", url)
        monkeypatch.setenv("GRAPHKEY_TRUST_UNSIGNED", "1")
        monkeypatch.setenv("GRAPHKEY_REMOTE_TIMEOUT", "20")
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in servers.aws_environment(port).items() if port else ():
            monkeypatch.setenv(name, value)
        return url

    return use


@pytest.fixture
def folder(tmp_path, use_remote):
    use_remote((tmp_path / "re mote").as_uri())
    return tmp_path / "re mote" / "graphkey-v1"


@pytest.fixture(params=["file", "s3"])
def remote(request, use_remote):
    if request.param == "file":
        request.getfixturevalue("folder")
        return os.environ["GRAPHKEY_REMOTE"]
    return use_remote(f"s3://models/{os.urandom(4).hex()}", request.getfixturevalue("s3_port"))


def test_another_machine_starts_from_the_remote_and_keeps_what_it_fetched(remote, machine, started):
    assert started(machine(), scaler()) == MISS
    second = machine()
    assert second.explain(scaler())[:2] == ("hit", "found in the remote cache")
    assert [started(second, scaler()) for _ in "12"] == [REMOTE_HIT, ("hit", "local", 2)]
    assert started(second, scaler(3)) == ("miss", None, 3)


def test_a_short_programs_upload_in_many_parts_is_not_lost(remote, tmp_path):
    model = scaler()
    model.graph.initializer[0].dims[:] = [10_000, 512]
    model.graph.initializer[0].raw_data *= 10_000
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    reports = [
        start(tmp_path / "m.onnx", env={"GRAPHKEY_DIR": str(tmp_path / name)}) for name in "ab"
    ]
    assert [(r["outcome"], r["y"], r["warnings"]) for r in reports] == [
        ("miss", [2], []),
        ("hit", [2], []),
    ]


def test_an_upload_does_not_delay_the_session_and_its_record_goes_last(folder, monkeypatch):
    allowed, written, write = threading.Event(), [], Objects.write

    def held_back(self, name, content):
        assert allowed.wait(60)
        write(self, name, content)
        written.append(name.partition("/")[0])

    monkeypatch.setattr(Objects, "write", held_back)
    before = set(threading.enumerate())
    assert (factor_of(graphkey.InferenceSession(scaler())), written) == (2, [])
    allowed.set()
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert (set(written[:-1]), written[-1]) == ({"blobs"}, "records")


def test_an_upload_that_was_killed_is_made_by_the_next_hit(folder, tmp_path, machine, started):
    path = save_scaler(tmp_path)
    start(path, "import graphkey._remote.tier as r; r.Remote._send = lambda *_: None")
    assert not folder.exists()
    assert start(path)["outcome"] == "hit"
    assert started(machine(), path) == REMOTE_HIT


def test_a_read_only_remote_gets_nothing(folder, machine, started):
    assert started(machine(remote_read_only=True), scaler()) == MISS
    assert not folder.exists()


def test_pruning_goes_through_every_page_and_spares_what_is_not_ours(remote, machine, started):
    objects = Objects(remote, 20)
    names = [f"records/{number:064x}" for number in range(1100)] + ["records/README", "blobs/mine"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: objects.write(name, b"x"), names))
    started(machine(), scaler())
    assert cli_json("cache", "prune", "--remote", "--max-age", "1d")["entries"] == []
    assert (
        len(cli_json("cache", "prune", "--remote", "--max-age", "0", "--dry-run")["entries"])
        == 1101
    )
    assert started(machine(), scaler()) == REMOTE_HIT
    assert len(cli_json("cache", "prune", "--remote", "--max-age", "0")["entries"]) == 1101
    assert [name for part in ("blobs", "records") for name, _, _ in objects.listing(part)] == [
        "blobs/mine",
        "records/README",
    ]


def test_pruning_removes_old_orphans_but_no_blob_that_a_record_names(folder, machine, started):
    started(machine(), scaler())
    [home] = (folder / "blobs").iterdir()
    named = set(home.iterdir())
    (home / ("0" * 64)).write_bytes(b"of an earlier build")
    for blob in home.iterdir():
        os.utime(blob, (1, 1))
    machine().prune(max_age="1d", remote=True)
    assert set(home.iterdir()) == named


@pytest.mark.parametrize("victim", ["records/*", "blobs/*/*"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b + b"more", lambda b: b[:-2] + b"??"]
)
def test_damaged_data_costs_one_warning_and_is_replaced(
    victim, damage, folder, machine, started, warnings_logged
):
    started(machine(), scaler())
    started(machine(), scaler(3))
    for path in folder.glob(victim):
        path.write_bytes(damage(path.read_bytes()))
    second = machine()
    assert (started(second, scaler()), started(second, scaler(3))) == (MISS, ("miss", None, 3))
    assert len(warnings_logged()) == 1
    assert started(machine(), scaler()) == REMOTE_HIT


class Silent(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.closing.wait(120)


class Dripping(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "100000")
        self.send_header("ETag", "x")
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        while not self.server.closing.wait(0.05):
            self.wfile.write(b"x")


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403, explain=f"{servers.ACCESS_KEY} {servers.SECRET_KEY}")


@pytest.mark.parametrize("handler", [Silent, Dripping, Refusing, None])
def test_a_bad_remote_costs_one_wait_and_one_warning_without_secrets(
    handler, tmp_path, use_remote, cache_dir
):
    with servers.http_server(handler or Silent) as server:
        use_remote("s3://models/x", server.server_port if handler else servers.free_ports()[0])
        quick = {"GRAPHKEY_REMOTE_TIMEOUT": "0.5"}
        first = start(save_scaler(tmp_path, 2), env=quick)
        asked = len(server.requests)
        later = start(save_scaler(tmp_path, 3), env=quick)
        assert [(r["y"], len(r["warnings"])) for r in (first, later)] == [([2], 1), ([3], 0)]
        assert len(server.requests) == asked <= 2
        again = start(save_scaler(tmp_path, 4), env=quick | {"GRAPHKEY_REMOTE_RETRY": "0"})
        assert len(again["warnings"]) == 1
        said = (
            first["warnings"][0] + error_line(cli("cache", "prune", "--remote", "--max-age", "1d"))
            if handler in (Refusing, None)
            else first["warnings"][0]
        )
    stored = b"".join(path.read_bytes() for path in cache_dir.rglob("*") if path.is_file())
    for secret in (servers.ACCESS_KEY, servers.SECRET_KEY):
        assert secret not in said
        assert secret.encode() not in stored


def test_a_remote_that_hangs_on_uploads_does_not_keep_the_program_alive(tmp_path, use_remote):
    class Hanging(Silent):
        do_PUT = Silent.do_GET

        def do_GET(self):
            self.send_error(404)

    with servers.http_server(Hanging) as server:
        use_remote("s3://models/x", server.server_port)
        began = time.monotonic()
        report = start(save_scaler(tmp_path), env={"GRAPHKEY_REMOTE_TIMEOUT": "0.5"})
    assert (report["y"], len(report["warnings"])) == ([2], 1)
    assert time.monotonic() - began < 100  # the server would have let go at 120


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_https_is_read_only_and_its_password_stays_out_of_sight(
    folder, tmp_path, machine, started, use_remote
):
    started(machine(), scaler())
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=tests", "-keyout", "key", "-out", "cert",
         "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"],
        cwd=tmp_path, check=True, capture_output=True,
    )  # fmt: skip
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    class Files(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder.parent)

    trusting = {"SSL_CERT_FILE": str(tmp_path / "cert")}
    with servers.http_server(Files, context) as server:
        use_remote(f"https://reader:hunter2@127.0.0.1:{server.server_port}/?token=hunter3")
        assert [start(save_scaler(tmp_path, f), env=trusting)["outcome"] for f in (2, 3)] == [
            "hit",
            "miss",
        ]
        assert set(server.requests) == {
            ("GET", "Basic " + base64.b64encode(b"reader:hunter2").decode())
        }
        [warning] = start(save_scaler(tmp_path, 4))["warnings"]
    assert "hunter" not in warning


def test_a_remote_without_keys_needs_explicit_trust(
    folder, machine, started, monkeypatch, warnings_logged
):
    started(machine(), scaler())
    monkeypatch.delenv("GRAPHKEY_TRUST_UNSIGNED")
    assert started(machine(), scaler()) == MISS
    [warning] = warnings_logged()
    assert "GRAPHKEY_TRUST_UNSIGNED=1" in warning


def test_readers_take_what_a_trusted_key_signed_and_upload_nothing(
    folder, machine, started, keys, monkeypatch
):
    monkeypatch.delenv("GRAPHKEY_TRUST_UNSIGNED")
    writer, reader = keys()
    started(machine(signing_key=writer["signing_key"].read_text()), scaler())
    assert (
        started(machine(**reader), scaler()) == started(machine(**writer), scaler()) == REMOTE_HIT
    )
    started(machine(**reader), scaler(3))
    assert len(list(folder.glob("records/*"))) == 1


@pytest.mark.parametrize("fault", ["unsigned", "not trusted", "altered", "another key"])
def test_readers_refuse_the_rest_and_compile_for_themselves(
    fault, folder, machine, started, keys, warnings_logged
):
    from graphkey._store.checksums import checksummed, read_checksummed

    writer, reader = keys()
    filler = machine(**{"unsigned": {}, "not trusted": keys("theirs")[0]}.get(fault, writer))
    for factor in (2, 3):
        started(filler, scaler(factor))
    two, three = (filler.explain(scaler(factor)).key for factor in (2, 3))
    shutil.copytree(folder / "blobs" / three, folder / "blobs" / two, dirs_exist_ok=True)
    if fault == "another key":
        shutil.copy(folder / "records" / three, folder / "records" / two)
    elif fault == "altered":
        (line, own), (_, other) = (
            (folder / "records" / key).read_bytes().split(b"\n", 1) for key in (two, three)
        )
        (folder / "records" / two).write_bytes(
            line
            + b"\n"
            + checksummed(read_checksummed(own) | {"files": read_checksummed(other)["files"]})
        )
    assert started(machine(**reader), scaler()) == MISS
    [warning] = warnings_logged()
    assert fault in warning


def test_keygen_keeps_the_key_private_and_never_overwrites(tmp_path):
    made = cli_json("keygen", cwd=tmp_path)
    assert (tmp_path / "graphkey.key").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "graphkey.pub").read_text().strip() == made["public_key"]
    assert "never overwritten" in error_line(cli("keygen", cwd=tmp_path))


@pytest.mark.parametrize("verified", [False, True])
def test_what_came_unsigned_is_signed_only_once_it_is_verified(
    verified, folder, machine, started, keys, tmp_path
):
    started(machine(), scaler())
    writer, reader = keys()
    fetching = machine(verify=verified)
    assert started(fetching, scaler()) == REMOTE_HIT
    graphkey.Cache(fetching.directory, **writer).export_bundle(tmp_path / "out.tar")
    if verified:
        assert len(machine(**reader).import_bundle(tmp_path / "out.tar")) == 1
    else:
        with pytest.raises(graphkey.GraphkeyError, match="it is unsigned"):
            machine(**reader).import_bundle(tmp_path / "out.tar")


def test_warm_builds_anew_what_came_unsigned_before_it_signs(
    folder, machine, started, keys, tmp_path, cache, monkeypatch
):
    started(machine(), path := save_scaler(tmp_path))
    assert started(graphkey.Cache(), path) == REMOTE_HIT
    fetched = cache.entries()[0].created
    writer, reader = keys()
    for name, value in (writer | reader).items():
        monkeypatch.setenv(f"GRAPHKEY_{name.upper()}", str(value))
    (tmp_path / "warm.toml").write_text('models = ["model.onnx"]')
    [row] = cli_json("warm", tmp_path / "warm.toml")["results"]
    assert (row["status"], cache.entries()[0].created > fetched) == ("built", True)
    assert started(machine(), path) == REMOTE_HIT
