"""Mixes compiles, prunes, kills and damage on one cache for a while, and checks every output.

    python scripts/soak.py [--seconds 60] [--workers 4] [--seed 0]

Exits 1 if a session gave a wrong result or an error, or if a worker died by itself.
"""

import argparse
import collections
import contextlib
import logging
import multiprocessing
import os
import random
import shutil
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnx.parser

import graphkey

FACTORS, WIDTH = range(1, 9), 50_000


def save_models(folder):
    for factor in FACTORS:
        model = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["" : 18]>'
            f"g (float[{WIDTH}] x) => (float[{WIDTH}] y) {{ y = Mul(x, w) }}"
        )
        weight = onnx.numpy_helper.from_array(np.full(WIDTH, factor, np.float32), "w")
        model.graph.initializer.append(weight)
        external = factor % 2 == 0
        path = folder / f"{factor}.onnx"
        onnx.save(model, path, save_as_external_data=external, location=f"{factor}.bin")


def work(folder, seed, deadline):
    logging.getLogger("graphkey").setLevel(logging.ERROR)
    chance, options = random.Random(seed), graphkey.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with open(folder / "outcomes", "ab", buffering=0) as log:
        while time.time() < deadline:
            factor = chance.choice(FACTORS)
            try:
                session = graphkey.InferenceSession(folder / f"{factor}.onnx", options)
                [y] = session.run(None, {"x": np.ones(WIDTH, np.float32)})
                outcome = session.cache_result.outcome if (y == factor).all() else "WRONG"
            except Exception as error:
                outcome = f"ERROR {type(error).__name__}"
            log.write(f"{outcome}\n".encode())


def damage(directory, chance):
    """By replacement. Writing into a file that a session has mapped is beyond any cache."""
    path = chance.choice([path for path in directory.rglob("*") if path.is_file()])
    if "staging" in path.parts:
        return
    data = bytearray(path.read_bytes())
    kind = chance.choice(["truncate", "empty", "flip", "delete"])
    if kind == "delete":
        path.unlink()
        return
    if kind == "flip":
        data[chance.randrange(len(data) or 1)] ^= 1
    else:
        del data[len(data) // 2 if kind == "truncate" else 0 :]
    (directory.parent / "damaged").write_bytes(data)
    (directory.parent / "damaged").replace(path)


def soak(folder, seconds, worker_count, seed):
    directory = folder / "cache"
    os.environ.update(GRAPHKEY_DIR=str(directory), GRAPHKEY_MAX_SIZE="1.3M")
    save_models(folder)
    chance, counts = random.Random(seed), collections.Counter()
    deadline, context = time.time() + seconds, multiprocessing.get_context("spawn")

    def hire():
        worker = context.Process(target=work, args=(folder, chance.random(), deadline))
        worker.start()
        return worker

    workers = [hire() for _ in range(worker_count)]
    while time.time() < deadline:
        time.sleep(0.03)
        [act] = chance.choices(["damage", "prune", "delete", "kill"], [40, 6, 1, 1])
        counts[act] += 1
        if act == "kill":
            victim = workers.pop(chance.randrange(len(workers)))
            counts["CRASH"] += bool(victim.exitcode)
            victim.kill()
            victim.join()
            workers.append(hire())
        elif act == "prune":
            graphkey.Cache().prune(max_size=chance.choice(["0", "500k"]))
        elif act == "delete":
            shutil.rmtree(directory, ignore_errors=True)
        else:
            with contextlib.suppress(OSError, IndexError):
                damage(directory, chance)
    for worker in workers:
        worker.join(90)
        counts["CRASH"] += worker.exitcode != 0
        worker.kill()
    return counts + collections.Counter((folder / "outcomes").read_text().splitlines())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        totals = soak(Path(scratch), given.seconds, given.workers, given.seed)
    for name, count in sorted(totals.items()):
        print(f"{name:<8} {count}")
    raise SystemExit(any(name[0].isupper() for name in totals) or not totals["hit"])
