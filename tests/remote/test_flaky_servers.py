"""Servers that fail now and then, or that allow only some things."""

import contextlib
import http.server
import re
import time

import pytest

from graphkey._base.errors import StoreError
from graphkey._remote.objects import Objects, RefusedError
from tests.support import servers

BODY = bytes(range(256)) * 50_000


class Server(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status, body, sent=None, **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body), "ETag": '"1"'} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:sent])


def objects_at(server, timeout=2):
    return Objects(f"http://127.0.0.1:{server.server_port}", timeout, own=True)


def test_several_503s_in_a_row_are_tried_again():
    class Busy(Server):
        def do_GET(self):
            self.answer(*((503, b"") if len(self.server.requests) < 4 else (200, b"here")))

    with servers.http_server(Busy) as server:
        assert objects_at(server).read(["a"]) == [b"here"]


def test_a_download_that_is_cut_late_is_resumed(tmp_path):
    class Cutting(Server):
        def do_GET(self):
            if asked := self.headers.get("Range"):
                first = int(asked.removeprefix("bytes=").partition("-")[0])
                place = f"bytes {first}-{len(BODY) - 1}/{len(BODY)}"
                self.answer(206, BODY[first:], **{"Content-Range": place})
                return
            self.answer(200, BODY, sent=0)
            for at in range(8):  # for longer than the timeout, but never silent for so long
                self.wfile.write(BODY[at * 1_200_000 :][:1_200_000])
                time.sleep(0.3)
            self.close_connection = True

    with servers.http_server(Cutting) as server:
        objects_at(server).download([("a", str(tmp_path / "a"), len(BODY))], 60)
    assert ((tmp_path / "a").read_bytes(), len(server.requests)) == (BODY, 2)


def test_a_chunked_reply_is_named_as_the_cause():
    class Chunking(Server):
        def do_GET(self):
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"
            )

    with servers.http_server(Chunking) as server, pytest.raises(StoreError, match="chunked"):
        objects_at(server).read(["a"])


def test_s3s_denial_of_a_deletion_is_a_refusal_which_an_upload_passes_over(use_remote):
    class Denying(Server):
        def do_POST(self):
            asked = self.rfile.read(int(self.headers["Content-Length"])).decode()
            key = re.search("<Key>.*</Key>", asked)[0]
            error = f"{key}<Code>AccessDenied</Code><Message>Access Denied</Message>"
            self.answer(200, f"<DeleteResult><Error>{error}</Error></DeleteResult>".encode())

    with servers.http_server(Denying) as server, pytest.raises(RefusedError, match="Denied"):
        Objects(use_remote("s3://models", server.server_port), 20, own=True).delete(["a"])


@pytest.mark.parametrize(
    ("status", "overwrites"), [(503, False), (500, False), (403, False), (501, True)]
)
def test_an_index_is_overwritten_only_where_there_is_no_conditional_put(
    status, overwrites, use_remote
):
    unconditional = []

    class Failing(Server):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            is_conditional = "If-Match" in self.headers
            unconditional.extend([] if is_conditional else [self.path])
            self.answer(status if is_conditional else 200, b"")

    with servers.http_server(Failing) as server:
        objects = Objects(use_remote("s3://models", server.server_port), 20, own=True)
        with contextlib.nullcontext() if overwrites else pytest.raises(StoreError):
            objects.replace({"index": (b"ours", '{"e_tag": "1"}')})
    assert bool(unconditional) == overwrites
