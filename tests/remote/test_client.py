"""What the services do differently, and many small entries."""

import http.server
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphkey
from graphkey._remote import client
from graphkey._remote.errors import ClientError
from graphkey._remote.objects import Objects
from tests.support import servers
from tests.support.processes import python


def test_deleting_what_is_not_there_spares_nothing_else(remote):
    """A folder fails on a missing object, as GCS and Azure do."""
    objects = Objects(remote, 20, own=True)
    objects.write({"some/a": b"1", "some/c": b"1"})
    objects.delete(["some/a", "some/b", "some/c"])
    assert objects.listing("some") == []


def test_an_upload_in_parts_that_is_given_up_is_aborted(s3_port, use_remote, tmp_path, monkeypatch):
    ours, theirs = (
        client.Client(use_remote("s3://models/parts", s3_port), 20),
        servers.s3_client(s3_port),
    )
    os.mkfifo(endless := tmp_path / "endless")
    uploads = lambda: theirs.list_multipart_uploads(Bucket="models").get("Uploads", [])  # noqa: E731
    monkeypatch.setattr(client, "_ONE_REQUEST_BYTES", -1)
    with ThreadPoolExecutor() as pool:
        uploading = pool.submit(ours.call, "upload", [("large", str(endless))])
        with open(endless, "wb", buffering=0) as file:
            file.write(bytes(client._PART_BYTES))
            while not uploads():
                time.sleep(0.05)
            aborting = pool.submit(ours.abort_uploads)
            while not all(given_up.is_set() for given_up in list(ours._in_parts)):
                time.sleep(0.01)
            file.write(b"more")
        aborting.result()
        with pytest.raises(ClientError):
            uploading.result()
    assert uploads() == []


MANY = """
import sys
from graphkey import plugin
from graphkey._remote.objects import Objects
requests, call = [], Objects._call
Objects._call = lambda self, *request: requests.append(request[0]) or call(self, *request)

class Small(plugin.Job):
    numerous = True
    def __init__(self, n): self.n, self.subject = n, plugin.Subject("small", "test")
    def key(self): return plugin.Key({"n": str(self.n)}, {})
    def build(self, draft):
        (draft.folder / "n").write_text(str(self.n))
        return self.n
    def load(self, entry): return int(open(entry.file("n")).read())

tiers = []
for n in range(*map(int, sys.argv[1:])):
    assert plugin.intercept(lambda: Small(n), None, None, lambda done: tiers.append(done.tier)) == n
print(tiers.count("remote"), len(requests))
"""


def test_a_programs_entries_are_fetched_together_and_a_wrong_list_costs_only_traffic(
    remote, tmp_path
):
    def run(machine, *numbers):
        env = {"GRAPHKEY_DIR": str(tmp_path / machine), "GRAPHKEY_PROGRAM": "many"}
        done = python(MANY, *numbers, env=env)
        assert done.stderr == ""
        return tuple(map(int, done.stdout.split()))

    fetched, requests = run("first", 0, 60)
    assert (fetched, requests < 10) == (0, True)
    fetched, requests = run("second", 0, 60)
    assert (fetched, requests < 10) == (60, True)
    assert run("third", 50, 70)[0] == 10


@pytest.mark.parametrize(
    "before",
    ["", "import graphkey._base.processes as p; p.can_detach = lambda: False\n"],
    ids=["apart", "in a child"],
)
def test_a_start_does_not_wait_for_the_other_entries_of_its_program(before, folder, tmp_path):
    env = {"GRAPHKEY_PROGRAM": "many"}
    python(MANY, 0, 20, env=env)
    wanted = {f"{n}".encode() for n in (0, 1)}
    stalled = {path.name for path in folder.glob("blobs/*") if path.read_bytes() not in wanted}

    class Stalling(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.rpartition("/")[2] in stalled:
                self.server.closing.wait()
            else:
                super().do_GET()

        def translate_path(self, path):
            return f"{folder.parent}{path}"

    with servers.http_server(Stalling) as server:
        env |= {"GRAPHKEY_DIR": str(tmp_path / "new"), "GRAPHKEY_REMOTE_TIMEOUT": "1h"}
        env["GRAPHKEY_REMOTE"] = f"http://127.0.0.1:{server.server_port}"
        done = python(before + MANY, 0, 2, env=env)
    assert (len(stalled), done.stdout.split()[0], done.stderr) == (18, "2", "")


@pytest.mark.parametrize(("url", "place"), [("file://./a b", "a b"), ("file://{}/c#d?e", "c#d?e")])
def test_a_folders_url_means_the_folder_that_it_spells(url, place, use_remote, tmp_path):
    use_remote(url.format(tmp_path))
    python(MANY, 0, 1, cwd=tmp_path)
    assert list((tmp_path / place).glob("*/blobs/*"))


def test_a_folders_url_with_a_host_is_refused():
    with pytest.raises(graphkey.GraphkeyError, match="file:///whole/path"):
        graphkey.Cache(remote="file://cache/models")
