"""Weights that are stored, sent and held once, and large models."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Amount, Program, Row, in_child, race
from benchmarks.setting import fixture, real, settled

FILL = """
import json, sys, graphkey
name, requests = sys.argv[1], json.loads(sys.argv[2])
cache = graphkey.Cache(name + "/disk", remote=name + "/remote", trust_unsigned=True)
for path, length in requests:
    cache.compile(path, dims=length and {"batch_size": 1, "sequence_length": length})
cache.export_bundle(name + "/bundle")
"""
FETCH = """
import sys, graphkey
from graphkey._remote.objects import Objects
call, sizes = Objects._call, []
def counting(self, operation, *arguments):
    result = call(self, operation, *arguments)
    if operation == "download":
        sizes.extend(__import__("os").path.getsize(item[1]) for item in arguments[0])
    return result
Objects._call = counting
cache = graphkey.Cache("fetcher", remote="fine-tunes/remote", trust_unsigned=True)
for path in sys.argv[1:]:
    sizes.clear()
    result = cache.compile(path)
    assert result.tier == "remote"
print(sum(sizes), (result.path / "model.onnx").stat().st_size)
"""
WORKER = """
import sys, onnxruntime
from benchmarks.setting import private_bytes
from tests.support.models import inputs_for
before = private_bytes()
session = __import__(sys.argv[1]).InferenceSession(sys.argv[2])
session.run(None, inputs_for(session))
print(private_bytes() - before, flush=True)
input()
"""


def shared():
    path = real("minilm")
    tunes = [fixture("one_matrix_changed", number) for number in range(5)]
    fills = {
        "one": [(path, None)],
        "shapes": [(path, 8 << n) for n in range(5)],
        "fine-tunes": [(each, None) for each in tunes],
    }
    for name, requests in fills.items():
        Path(name).mkdir()
        in_child(FILL, name, json.dumps(requests))
    for name in ("shapes", "fine-tunes"):
        for place in ("disk", "remote", "bundle"):
            five, one = (_size(Path(each, place)) for each in (name, "one"))
            yield Row(
                f"five {name} of MiniLM: {place}",
                Amount("graphkey", five),
                [Amount("one", one)],
                1.3,
            )
    fetched, graph = map(int, in_child(FETCH, *tunes[:2]).split())
    changed = 384 * 1536 * 4
    yield Row(
        "download of a fine-tune beside its sibling, less the graph",
        Amount("graphkey", fetched - graph), [Amount("the changed matrix", changed)], 1.2,
    )  # fmt: skip


def _size(path):
    files = [path] if path.is_file() else [each for each in path.rglob("*") if each.is_file()]
    return sum({each.stat().st_ino: each.stat().st_size for each in files}.values())


def large():
    path = settled(fixture("large_layers"))
    settled("weights.bin")
    cached, plain = (
        ["-c", f"import {m}; {m}.InferenceSession({path!r})"] for m in ("graphkey", "onnxruntime")
    )
    first, later, peer = race(
        Program(
            "graphkey",
            cached,
            lambda: shutil.rmtree("first", ignore_errors=True),
            env={"GRAPHKEY_DIR": "first"},
        ),
        Program("graphkey", cached, env={"GRAPHKEY_DIR": "later"}),
        Program("no cache", plain),
        rounds=9,
    )
    assert _size(Path("later")) < 100_000
    yield Row("whole process, 1 GB model that gains nothing, first start", first, [peer], 1.5)
    yield Row("whole process, 1 GB model that gains nothing, later starts", later, [peer], 1.1)

    int4, minilm = settled(fixture("int4")), real("minilm")
    for title, model, env, most in (
        ("int4", int4, {}, 1 / 8),
        ("MiniLM", minilm, {}, None),
        ("MiniLM, packed", minilm, {"GRAPHKEY_SHARE_PACKED": "1"}, None),
    ):
        _workers("graphkey", model, env, 1)
        ours, plain = (_workers(module, model, env, 4) for module in ("graphkey", "onnxruntime"))
        yield Row(
            f"private memory of four workers, {title}",
            Amount("graphkey", ours),
            [Amount("no cache", plain)],
            most,
        )
    starts = (
        Program(name, ["-c", f"import {m}; {m}.InferenceSession({int4!r})"])
        for name, m in (("graphkey", "graphkey"), ("no cache", "onnxruntime"))
    )
    us, peer = race(*starts, rounds=7)
    yield Row("whole process on a hit, int4", us, [peer])


def _workers(module, path, env, count):
    """What the model adds to each process after one run, graphkey's own modules included."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", WORKER, module, path]
    processes = [subprocess.Popen(command, env=os.environ | env, **pipes) for _ in range(count)]
    total = sum(int(process.stdout.readline()) for process in processes)
    for process in processes:
        process.communicate(b"\n")
    return total
