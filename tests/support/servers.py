"""Servers on loopback that the tests start themselves."""

import contextlib
import http.server
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time

import pytest

ACCESS_KEY, SECRET_KEY = "DUMMYACCESSKEY", "dummy-secret-4242"


def free_ports(count=1):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def aws_environment(port):
    """With both an endpoint and credentials, nothing looks for a metadata service."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": "us-east-1",
    }


def s3_client(port):
    import boto3
    from botocore.config import Config

    return boto3.client(
        "s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1",
        aws_access_key_id=ACCESS_KEY, aws_secret_access_key=SECRET_KEY,
        config=Config(retries={"total_max_attempts": 1}, read_timeout=20),
    )  # fmt: skip


@contextlib.contextmanager
def running(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def s3_server(folder):
    """SeaweedFS if `weed` is on the PATH, and else moto. Gives its port; it has a bucket `models`."""
    pytest.importorskip("moto")
    port, *others = free_ports(8)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    if shutil.which("weed"):
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {
            "name": "tests",
            "credentials": credentials,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        command = [
            "weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", f"-s3.port={port}",
            f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false", "-master.peers=none",
            "-master.volumeSizeLimitMB=1024", "-volume.max=16",
            *(f"-{name}={number}" for name, number in zip([*names, "s3.port.grpc"], others, strict=True)),
        ]  # fmt: skip
    with running(command, cwd=folder, env=os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}):
        client, deadline = s3_client(port), time.monotonic() + 90
        while True:
            try:
                with contextlib.suppress(
                    client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou
                ):
                    client.create_bucket(Bucket="models")
                client.put_object(Bucket="models", Key="ready", Body=b"yes" * 1000)
                break
            except Exception:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
        yield port


def certified(folder):
    """A server's context for TLS. Its clients have to trust the file `cert` in the folder."""
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=tests", "-keyout", "key", "-out", "cert",
         "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"],
        cwd=folder, check=True, capture_output=True,
    )  # fmt: skip
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert", folder / "key")
    return context


@contextlib.contextmanager
def http_server(handler, context=None):
    """Gives the server, whose `requests` lists what it was asked."""

    class Recording(handler):
        def parse_request(self):
            parsed = super().parse_request()
            self.server.requests.append((self.command, self.headers.get("Authorization")))
            return parsed

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recording) as server:
        server.requests, server.closing = [], threading.Event()
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
