"""Bearer tokens, AWS profiles and Google's federated credentials, against servers on loopback."""

import http.server
import json
import os
import shutil
import socket
import sys
import time

import pytest

from graphkey._remote.objects import Objects, UnreachableError
from tests.support import servers
from tests.support.models import scaler
from tests.support.processes import cli, error_line

MISS, REMOTE_HIT = ("miss", None, 2), ("hit", "remote", 2)
NGINX = """
daemon off; master_process off; pid pid; events {}
http {
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  server {
    listen 127.0.0.1:PORT; root files;
    dav_methods PUT; create_full_put_path on; client_max_body_size 0;
    if ($http_authorization != "Bearer hunter2") { return 401; }
  }
}
"""


@pytest.fixture
def nginx(tmp_path, use_remote):
    if not shutil.which("nginx"):
        pytest.skip("needs nginx")
    [port] = servers.free_ports()
    (tmp_path / "nginx.conf").write_text(NGINX.replace("PORT", str(port)))
    with servers.running(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as process:
        while process.poll() is None:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.02)
        yield use_remote(f"http://127.0.0.1:{port}/cache")


def test_a_web_server_takes_uploads_with_its_token_alone(nginx, machine, started, warnings_logged):
    assert started(machine(remote_token="hunter2"), scaler()) == MISS
    assert started(machine(remote_token="hunter2\n"), scaler()) == REMOTE_HIT
    assert warnings_logged() == []
    assert started(machine(remote_token="hunter3"), scaler()) == MISS
    [warning] = warnings_logged()
    assert ("401" in warning, "hunter" in warning) == (True, False)
    pruning = cli("cache", "prune", "--remote", "--max-age", "1d")
    assert "has to remove old files itself" in error_line(pruning)


def test_a_web_server_takes_a_large_file_and_a_new_version_of_an_index(nginx, tmp_path):
    objects, size = Objects(nginx, 20, token="hunter2", own=True), 40_000_000
    (tmp_path / "large").write_bytes(bytes(size))
    objects.upload([("blobs/large", str(tmp_path / "large"))])
    assert objects.sizes(["blobs/large", "blobs/absent"]) == [size, None]
    for content in (b"first", b"second"):
        [(_, version)] = objects.read_versions(["index"]).values()
        assert objects.replace({"index": (content, version)}) == []
    assert objects.read(["index"]) == [b"second"]


@pytest.fixture
def aws_profile(use_remote, monkeypatch, tmp_path):
    def write(text):
        use_remote("s3://models/profiles")
        (tmp_path / "config").write_text(f"[profile work]\n{text}")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "absent"))
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_PROFILE", "work")
        monkeypatch.setenv("GRAPHKEY_UPLOAD_WAIT", "60")

    return write


@pytest.mark.posix
def test_an_aws_profile_gives_the_keys_and_the_server(aws_profile, s3_port, machine, started):
    keys = {"Version": 1, "AccessKeyId": servers.ACCESS_KEY, "SecretAccessKey": servers.SECRET_KEY}
    login = f"credential_process = echo '{json.dumps(keys)}'"
    aws_profile(f"{login}\nregion = us-east-1\nendpoint_url = http://127.0.0.1:{s3_port}")
    assert [started(machine(), scaler()) for _ in "12"] == [MISS, REMOTE_HIT]


def test_a_login_that_is_over_is_a_miss_that_says_so(
    aws_profile, machine, started, warnings_logged, monkeypatch, tmp_path
):
    pytest.importorskip("botocore")
    [port] = servers.free_ports()
    monkeypatch.setenv("HOME", str(tmp_path))  # where its token would be
    aws_profile(
        f"sso_start_url = http://127.0.0.1:{port}\nsso_region = us-east-1\nsso_account_id = 1\n"
        f"sso_role_name = reader\nendpoint_url = http://127.0.0.1:{port}"
    )
    assert started(machine(), scaler()) == MISS
    [warning] = warnings_logged()
    assert "its login failed with SSOTokenLoadError" in warning


class Google(http.server.BaseHTTPRequestHandler):
    """Its token service, its service for impersonation, and a bucket with one object."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        federated = {"access_token": "federated", "expires_in": 3600}
        impersonated = {"accessToken": "impersonated", "expireTime": "2999-01-01T00:00:00Z"}
        self.answer(json.dumps(federated if self.path == "/token" else impersonated).encode())

    def do_GET(self):
        self.answer(self.headers["Authorization"].encode())

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("token", ["federated", "impersonated"])
def test_googles_keyless_login_is_used(token, tmp_path, monkeypatch):
    pytest.importorskip("google.auth")
    for name in [name for name in os.environ if name.startswith("GOOGLE_")]:
        monkeypatch.delenv(name)
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(variable, str(tmp_path / "cert"))
    with servers.http_server(Google, servers.certified(tmp_path)) as server:
        url = f"https://127.0.0.1:{server.server_port}"
        (tmp_path / "subject").write_text("dummy")
        login = {
            "type": "external_account",
            "audience": "//iam.googleapis.com/dummy",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{url}/token",
            "credential_source": {"file": str(tmp_path / "subject")},
        }
        if token == "impersonated":
            login["service_account_impersonation_url"] = (
                f"{url}/serviceAccounts/a@b:generateAccessToken"
            )
        (tmp_path / "login.json").write_text(json.dumps(login))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "login.json"))
        monkeypatch.setenv("GOOGLE_BASE_URL", url)
        assert Objects("gs://models", 20, own=True).read(["a"]) == [f"Bearer {token}".encode()]
        monkeypatch.setitem(sys.modules, "google.auth.transport.requests", None)
        with pytest.raises(UnreachableError, match="Install google-auth"):
            Objects("gs://models", 20, own=True).read(["a"])
