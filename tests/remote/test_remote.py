import base64
import http.server
import io
import os
import shutil
import time

import pytest

import graphkey
from graphkey._remote.objects import Objects
from tests.support import servers
from tests.support.models import factor_of, save_scaler, scaler
from tests.support.processes import cli, cli_json, error_line, python, start

MISS, REMOTE_HIT = ("miss", None, 2), ("hit", "remote", 2)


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


def test_an_uploads_record_goes_last(folder, monkeypatch, sent_from_here):
    asked, call = [], Objects._call

    def noting(self, operation, *arguments):
        if operation in ("write", "upload"):
            asked.append(
                next(iter(arguments[0])).split("/")[1] if operation == "write" else "blobs"
            )
        return call(self, operation, *arguments)

    monkeypatch.setattr(Objects, "_call", noting)
    assert factor_of(graphkey.InferenceSession(scaler())) == 2
    assert asked == ["uploading", "blobs", "records"]


@pytest.mark.posix
def test_an_upload_does_not_delay_the_session_and_if_left_is_made_by_the_next_hit(
    folder, tmp_path, machine, started
):
    path = save_scaler(tmp_path)
    no_sender = "import graphkey._remote.sending as s; s.wake_sender = lambda *_: None"
    assert start(path, no_sender)["y"] == [2]
    assert not folder.exists()
    assert start(path)["outcome"] == "hit"
    assert started(machine(), path) == REMOTE_HIT


def test_a_read_only_remote_gets_nothing(folder, machine, started):
    assert started(machine(remote_read_only=True), scaler()) == MISS
    assert not folder.exists()


@pytest.mark.parametrize("victim", ["records/*", "blobs/*"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b + b"more", lambda b: b[:-2] + b"??"]
)
def test_damaged_data_costs_a_warning_and_is_replaced(
    victim, damage, folder, machine, started, warnings_logged
):
    started(machine(), scaler())
    started(machine(), scaler(3))
    for path in folder.glob(victim):
        path.write_bytes(damage(path.read_bytes()))
    second = machine()
    assert (started(second, scaler()), started(second, scaler(3))) == (MISS, ("miss", None, 3))
    assert len(warnings_logged()) == 2
    assert started(machine(), scaler()) == REMOTE_HIT


@pytest.mark.parametrize("flaw", ["record", "blob", "absent blob", "unreadable blob"])
def test_one_unusable_entry_leaves_the_rest_of_the_remote_in_use(flaw, folder, machine, started):
    started(first := machine(), scaler())
    blobs, [record] = list(folder.glob("blobs/*")), folder.glob("records/*")
    started(first, scaler(3))
    largest = max(blobs, key=lambda path: path.stat().st_size)
    (record if flaw == "record" else largest).write_bytes(b"junk")
    if " " in flaw:
        largest.unlink()
    if flaw == "unreadable blob":
        largest.mkdir()
    second = machine(remote_read_only=True)
    assert (started(second, scaler()), started(second, scaler(3))) == (MISS, ("hit", "remote", 3))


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
        assert len(server.requests) == asked <= 4  # two formats, each tried twice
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
@pytest.mark.posix
def test_https_is_read_only_and_its_password_stays_out_of_sight(
    folder, tmp_path, machine, started, use_remote
):
    started(machine(), scaler())
    context = servers.certified(tmp_path)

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


@pytest.mark.posix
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


FORKING = """
import multiprocessing, sys, graphkey
def start(path):
    result = graphkey.InferenceSession(path, options).cache_result
    return result.outcome, result.tier
options = graphkey.SessionOptions()
options.intra_op_num_threads = 1
first, *others, last = sys.argv[1:]
seen = [start(first)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    seen += pool.map(start, others, 1)
seen.append(start(last))
assert seen == [("hit", "remote")] * 6, seen
assert "obstore" not in sys.modules
try:
    sys.exit(f"the program is left with a child: {__import__('os').wait()}")
except ChildProcessError:
    pass
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_parent_and_its_forked_children_all_get_remote_hits(remote, machine, started, tmp_path):
    paths = [save_scaler(tmp_path, factor, name=f"{factor}.onnx") for factor in range(6)]
    for path in paths:
        started(machine(), path)
    assert python(FORKING, *paths).stderr == ""


def test_a_frozen_program_uses_the_remote_without_an_interpreter(folder, tmp_path):
    path, frozen = save_scaler(tmp_path), "import sys; sys.frozen, sys.executable = True, 'app'\n"
    reports = [start(path, frozen, env={"GRAPHKEY_DIR": str(tmp_path / name)}) for name in "ab"]
    assert [(r["outcome"], r["warnings"]) for r in reports] == [("miss", []), ("hit", [])]


def test_a_stalled_upload_holds_the_exit_no_longer_than_asked_and_a_later_start_finishes_it(
    tmp_path, use_remote, s3_port, machine, started
):
    class Stalling(Silent):
        do_PUT = Silent.do_GET

        def do_GET(self):
            self.send_error(404)

    path, url = save_scaler(tmp_path), f"s3://models/{os.urandom(4).hex()}"
    with servers.http_server(Stalling) as server:
        use_remote(url, server.server_port)
        env = {"GRAPHKEY_UPLOAD_WAIT": "0.2", "GRAPHKEY_REMOTE_TIMEOUT": "1h"}
        [warning] = start(path, env=env)["warnings"]
    assert "left to a later start" in warning
    use_remote(url, s3_port)
    assert start(path)["warnings"] == []
    assert started(machine(), path) == REMOTE_HIT


@pytest.mark.parametrize("status", [301, 400])
@pytest.mark.parametrize("tells", [True, False])
def test_a_bucket_in_another_region_is_followed_or_named(
    tells, status, folder, machine, started, use_remote, monkeypatch, warnings_logged
):
    started(machine(), scaler())

    class Regional(http.server.SimpleHTTPRequestHandler):
        """Answers as S3 does to a request that is signed for the wrong region."""

        def send_head(self):
            if "/eu-west-1/s3/" in self.headers.get("Authorization", ""):
                self.directory, self.path = folder.parent, self.path.removeprefix("/models")
                return super().send_head()
            body = b"<Error><Code>AuthorizationHeaderMalformed</Code></Error>" * (status == 400)
            self.send_response(status)
            if tells:
                self.send_header("x-amz-bucket-region", "eu-west-1")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return io.BytesIO(body)

        def end_headers(self):
            self.send_header("ETag", "x")
            super().end_headers()

    with servers.http_server(Regional) as server:
        use_remote("s3://models", server.server_port)
        monkeypatch.delenv("AWS_REGION")
        assert started(machine(remote_read_only=True), scaler()) == (REMOTE_HIT if tells else MISS)
    assert ["AWS_REGION" in warning for warning in warnings_logged()] == [True] * (not tells)


def test_missing_aws_credentials_say_what_to_do_about_profiles(
    use_remote, machine, started, monkeypatch, warnings_logged, tmp_path
):
    with servers.http_server(http.server.BaseHTTPRequestHandler) as server:
        use_remote("s3://models", server.server_port)
        # This server also stands in for the instance's metadata service.
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "absent"))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "absent"))
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        assert started(machine(), scaler()) == MISS
        assert server.requests
    [warning] = warnings_logged()
    assert "For profiles and SSO, install botocore" in warning
