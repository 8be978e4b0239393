"""What the groups share: their models, and graphkey as a contender."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import Call, in_child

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


def private_bytes():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024
