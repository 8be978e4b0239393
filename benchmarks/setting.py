"""What the groups share: their models, and graphkey as a contender."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from benchmarks.harness import Call, Script, in_child, race

PROGRAMS = Path(__file__).with_name("programs")
RUN = [Path(sys.executable).with_name("graphkey"), "run", sys.executable]
WALK = {"GRAPHKEY_MEMO": "0"}
TITLES = {"minilm": "MiniLM", "minilm_quantized": "quantized MiniLM", "john": "Piper"}
FEEDS = """
import numpy
ids = numpy.arange(32)[None] + 1000
feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
shapes = dict.fromkeys(feeds, (1, 32))
"""


def fixture(function, *arguments):
    path = Path("-".join(map(str, (function, *arguments))) + ".onnx")
    if not path.exists():
        code = f"import sys, benchmarks.fixtures as f; f.{function}(*sys.argv[1:])"
        in_child(code, *arguments, path)
    return str(path)


def settled(path):
    time.sleep(max(0, 2.1 - (time.time() - os.stat(path).st_ctime)))
    return path


def real(name):
    return settled(fixture("real", name))


def ours(timed, before="", setup="", name="graphkey", **env):
    return Call(name, "import graphkey, os, shutil\n" + setup, timed, before, env=env)


@contextlib.contextmanager
def s3_environment():
    """The variables that lead to an S3 server on loopback, which runs meanwhile."""
    serving = """
import pathlib, tempfile
from tests.support import servers
with tempfile.TemporaryDirectory() as folder, servers.s3_server(pathlib.Path(folder)) as port:
    print(*(f"{name}={value}" for name, value in servers.aws_environment(port).items()), flush=True)
    input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", serving], **pipes) as server:
        try:
            yield dict(pair.split("=") for pair in server.stdout.readline().split())
        finally:
            server.communicate("\n")


@contextlib.contextmanager
def delayed(aws, seconds):
    """The same variables, through a relay that holds up each request."""
    port = int(aws["AWS_ENDPOINT_URL"].rpartition(":")[2])

    def carry(source, sink, answered, delay):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if not delay:
                    answered.set()
                elif answered.is_set():
                    answered.clear()
                    time.sleep(delay)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with contextlib.suppress(OSError):
            while client := listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", port))
                (answered := threading.Event()).set()
                for source, sink, delay in ((client, server, seconds), (server, client, 0)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    arguments = source, sink, answered, delay
                    threading.Thread(target=carry, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield aws | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.getsockname()[1]}"}


def signing():
    if not os.path.exists("graphkey.key"):
        _graphkey("keygen")
    # A new SeaweedFS takes seconds over its first writes.
    patient = {"GRAPHKEY_REMOTE_TIMEOUT": "20", "GRAPHKEY_UPLOAD_WAIT": "60"}
    return patient | {
        "GRAPHKEY_SIGNING_KEY": "graphkey.key",
        "GRAPHKEY_TRUSTED_KEYS": "graphkey.pub",
    }


def five_ways(program, variable, rounds, without_tools=None, **env):
    """Cold, a miss, the runtime's warm cache, a hit, and a hit on a new machine, which all agree.

    `variable` names the runtime's own folder. The new machine has a signed remote on loopback.
    """
    emptying("theirs", "ours", "cache")()

    def script(name, own, *arguments, empty=(), **more):
        own = {variable: os.path.abspath(own)}
        return Script(
            name, [*arguments, PROGRAMS / program], emptying(*empty), env=env | own | more
        )

    with s3_environment() as aws:
        remote = aws | signing() | {"GRAPHKEY_REMOTE": f"s3://models/{Path(program).stem}"}
        first = script("no cache", "theirs"), script("graphkey", "ours", *RUN, **remote)
        cold, miss = race(*first, rounds=1, warm_up=0)
        new = remote | {"GRAPHKEY_DIR": "new"} | (without_tools or {})
        strictly = [*RUN[:2], "--strict", RUN[2]]
        script("graphkey", "bare", *strictly, empty=["new", "bare"], **new).once()
        warm, hit, fetched = race(
            script("its own cache, warm", "theirs"),
            script("graphkey", "ours", *RUN),
            script("graphkey", "bare", *RUN, empty=["new", "bare"], **new),
            rounds=rounds,
            warm_up=0,
        )
    everyone = cold, miss, warm, hit, fetched
    assert all(each.printed[0]["answer"] == cold.printed[0]["answer"] for each in everyone)
    return everyone


def wait_for_builds(cache):
    _graphkey("cache", "wait", GRAPHKEY_DIR=cache)


def _graphkey(*arguments, **env):
    command = [sys.executable, "-m", "graphkey", *arguments]
    subprocess.run(command, env=os.environ | env, check=True, stdout=subprocess.DEVNULL)


def emptying(*paths):
    def empty():
        for path in map(Path, paths):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    return empty


def private_bytes():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024
