"""Starts models on every backend while faults hit one cache and its remote, and checks each output.

    python scripts/soak.py [--operations 100000] [--faulted-misses 2000] [--seed 0] [BACKEND...]

Exits 1 if a start gave a wrong result or an error, or if a worker died by itself. For Linux.
It goes on until each runtime that gets faulted misses has had that many.
"""

import argparse
import collections
import contextlib
import ctypes
import errno
import logging
import math
import multiprocessing
import os
import random
import re
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", CI="true", OMP_NUM_THREADS="1")
os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", GRAPHKEY_DIRECT="1")

import numpy as np

import graphkey

JITS = ("jax", "torch.compile", "numba", "extension", "triton")
BACKENDS = ("onnxruntime", "openvino", "iree", "paddle", "inductor", *JITS)
# Each model gives factor + 1. The wide ones have a weight in common, which entries share.
WIDTHS = {1: 2_000, 2: 2_000, 3: 2_000, 4: 150_000, 5: 150_000, 6: 150_000}
OUTCOMES = ("hit", "miss", "bypass", "WRONG", "ERROR")
STARTS_A_FAULT = 30
OUTSIDE_FAULTS = {
    "damage": 40, "damage the remote": 3, "prune": 4, "prune the remote": 0.3,
    "hide the remote": 1, "delete the cache": 0.15, "kill": 0.3,
}  # fmt: skip


def factors(backend):
    return list(WIDTHS) if backend in ("onnxruntime", "openvino") else [1, 2]


def path_of(folder, backend, factor):
    return folder / f"{factor}{({'paddle': '.json', 'inductor': '.pt2'}).get(backend, '.onnx')}"


def save_models(folder, backend):
    for factor in () if backend in JITS else factors(backend):
        w, path = np.full(WIDTHS[factor], factor, np.float32), path_of(folder, backend, factor)
        if backend == "paddle":
            import paddle

            class Scaler(paddle.nn.Layer):
                def forward(self, x):
                    return x * self.w + 1

            layer = Scaler()
            layer.w = paddle.create_parameter(w.shape, "float32")
            layer.w.set_value(w)
            spec = [paddle.static.InputSpec(w.shape, "float32", "x")]
            paddle.jit.save(layer, str(path.with_suffix("")), spec)
        elif backend == "inductor":
            import torch

            class Scaler(torch.nn.Module):
                def forward(self, x):
                    return x * self.w + 1

            module = Scaler()
            module.register_buffer("w", torch.from_numpy(w))
            torch.export.save(torch.export.export(module, (torch.ones(w.shape),)), path)
        elif not path.exists():
            import onnx.parser

            model = onnx.parser.parse_model(
                f'<ir_version: 9, opset_import: ["" : 18]> g (float[{w.size}] x) => '
                f"(float[{w.size}] y) {{ t = Mul(x, w) y = Add(t, b) }}"
            )
            for name, array in (("w", w), ("b", w / w)):
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            onnx.save(model, path, save_as_external_data=factor % 2 == 0, location=f"{factor}.bin")


def start_in_a_program(backend, factor):
    """Any factor will do, so there are always models that nobody has compiled."""
    events, x = [], np.eye(2, dtype=np.float32)
    end = graphkey.subscribe(events.append)
    graphkey.install()
    try:
        if backend == "jax":
            import jax

            y = jax.jit(lambda x: x * factor + x)(x)
        elif backend == "torch.compile":
            import torch

            torch._dynamo.reset()
            x = torch.from_numpy(x)
            y = torch.compile(lambda x: torch.addmm(x, x, x, alpha=factor))(x)
        elif backend == "numba":
            y = x * called_factor(factor + 1)
        elif backend == "extension":
            y = x * built_factor(factor + 1)
        elif backend == "triton":
            y = x * compiled_factor(factor + 1)
        else:
            import onnx.parser

            model = onnx.parser.parse_model(
                '<ir_version: 9, opset_import: ["" : 18]> g (float[2, 2] x) => (float[2, 2] y) '
                f"<float k = {{{factor + 1}}}> {{ y = Mul(x, k) }}"
            )
            [y] = graphkey.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    except Exception:
        logging.exception("a start on %s failed", backend)
        return "ERROR"
    finally:
        end()
    return events[-1].outcome if np.array_equal(y, np.eye(2) * (factor + 1)) else "WRONG"


def called_factor(factor):
    """What functions that call each other give, entered at any of them.

    Each start has only some of their constants anew, so it mixes hits and misses. The function
    that holds an address is a bypass.
    """
    import numba

    known, absolute = factor % 3, ctypes.CDLL(None).abs
    absolute.argtypes, absolute.restype = [ctypes.c_int], ctypes.c_int

    @numba.njit
    def counting(n):
        for at in range(n):
            yield known + at

    @numba.njit
    def rising(n):
        return known if n == 0 else falling(n - 1) + 1

    @numba.njit
    def falling(n):
        return known if n == 0 else rising(n - 1) - 1

    @numba.njit
    def summed(n):
        return 0 if n == 0 else summed(n - 1) + 1

    @numba.njit
    def stored(n):
        return rising(2) - next(counting(1)) + summed(5) - 5 + n * factor

    @numba.njit
    def addressed(n):
        return absolute(-stored(n)) + falling(4) - known

    checks = [
        lambda: rising(4) == known,
        lambda: falling(2) == known,
        lambda: list(counting(2)) == [known, known + 1],
        lambda: summed(3) == 3,
    ]
    is_right = all(check() for check in random.sample(checks, random.randrange(len(checks))))
    return is_right and (addressed if random.random() < 0.25 else stored)(1)


def built_factor(factor):
    """What a library that was built with it holds."""
    import tvm_ffi.cpp

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.c").write_text(f"int factor = {factor};")
        path = tvm_ffi.cpp.build("a", sources=[f"{folder}/a.c"], build_directory=folder)
        return ctypes.c_int.in_dll(ctypes.CDLL(path), "factor").value


def compiled_factor(factor):
    """What the code of a kernel that stores it has in it."""
    import triton
    import triton.language as tl

    def store(out, value):
        tl.store(out, value)

    types, card = (
        {"out": "*i32", "value": "constexpr"},
        triton.backends.compiler.GPUTarget("cuda", 90, 32),
    )
    source = triton.compiler.ASTSource(triton.jit(store), types, {"value": factor})
    code = triton.compile(source, card, {"enable_fp_fusion": True}).asm["ptx"]
    return int(re.search(r"mov\.\w+\s+%r\d+, (\d+);", code)[1])


class FailingDisk:
    """Once armed, it fails this process's operations on the cache's files from some point on."""

    def __init__(self, folder, chance):
        self.cache, self.chance, self.left, self.struck = str(folder / "cache"), chance, None, 0
        sys.addaudithook(self.hear)

    def arm(self):
        self.left, self.struck = self.chance.randrange(30), 0
        self.most = self.chance.choice([1, 1, 3, 1000])

    def hear(self, event, arguments):
        if self.left is None or not event.startswith(("open", "os.", "shutil.")):
            return
        if arguments and str(arguments[0]).startswith(self.cache):
            self.left -= 1
            if self.left < 0 and self.struck < self.most:
                self.struck += 1
                number = self.chance.choice(
                    [errno.EIO, errno.ENOSPC, errno.EACCES, errno.EMFILE, errno.ENOENT]
                )
                raise OSError(number, os.strerror(number), arguments[0])


def start(folder, backend, factor):
    if backend in JITS:
        return start_in_a_program(backend, factor)
    path, feeds = path_of(folder, backend, factor), {"x": np.ones(WIDTHS[factor], np.float32)}
    try:
        if backend == "onnxruntime":
            options = graphkey.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 4
            session = graphkey.InferenceSession(path, options)
            result = session.cache_result
        else:
            result = graphkey.Cache().compile(path, backend)
        [y] = result.run(feeds).values()
    except Exception:
        logging.exception("a start on %s failed", backend)
        return "ERROR"
    return result.outcome if (y == factor + 1).all() else "WRONG"


def little_memory():
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 30_000_000,) * 2)


def failing(name, fault):
    from graphkey._runtimes.onnxruntime import optimized

    setattr(optimized, name, lambda *_: fault())


def raise_memory_error():
    raise MemoryError


# Each happens in a forked child, which then starts a model.
INSIDE_FAULTS = {
    "fork": (lambda: None, 10),
    "little memory": (little_memory, 4),
    "no room on the disk": (lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)), 4),
    "no memory in a build": (lambda: failing("open_session", raise_memory_error), 4),
    "abort": (lambda: failing("open_session", os.abort), 1),
}


def start_in_a_child(fault, *arguments):
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        INSIDE_FAULTS[fault][0]()
        os._exit(OUTCOMES.index(start(*arguments)))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return OUTCOMES[status] if status >= 0 else "aborted" if fault == "abort" else "CRASH"


def work(folder, backend, seed):
    logging.getLogger("graphkey").setLevel(logging.ERROR)
    chance = random.Random(seed)
    disk = FailingDisk(folder, chance)
    with open(folder / "outcomes", "ab", buffering=0) as log:
        while not (folder / "stop").exists():
            arguments = (folder, backend, chance.choice(factors(backend)))
            if backend == "onnxruntime" and chance.random() < 0.02:
                [fault] = chance.choices([*INSIDE_FAULTS], [n for _, n in INSIDE_FAULTS.values()])
                log.write(f"fault: {fault}\n".encode())
                outcome = start_in_a_child(fault, *arguments)
            elif backend in ("onnxruntime", *JITS) and chance.random() < 0.8:
                disk.arm()
                outcome = start_in_a_program(backend, chance.randrange(10, 100_000))
                disk.left = None
                if disk.struck and outcome != "hit":
                    log.write(f"faulted miss: {backend}\n".encode())
            else:
                outcome = start(*arguments)
            log.write(f"{backend}: {outcome}\n".encode())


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


def strike(act, folder, chance):
    cache, remote = folder / "cache", folder / "remote"
    if act.startswith("damage"):
        damage(remote if act.endswith("remote") else cache, chance)
    elif act == "prune":
        graphkey.Cache().prune(max_size=chance.choice(["1M", "4M"]))
    elif act == "prune the remote":
        graphkey.Cache().prune(max_age="5m", remote=True)
    elif act == "hide the remote":
        remote.rename(folder / "hidden")
        time.sleep(0.2)
        shutil.rmtree(remote, ignore_errors=True)
        shutil.copytree(folder / "hidden", remote, dirs_exist_ok=True)
        shutil.rmtree(folder / "hidden")
    else:
        shutil.rmtree(cache, ignore_errors=True)


def faulted_misses(counts, backends):
    """Of the runtime that has had the fewest."""
    faulted = set(backends) & {"onnxruntime", *JITS}
    return min((counts[f"faulted miss: {each}"] for each in faulted), default=math.inf)


def soak(folder, backends, operations, misses, seed):
    os.environ.update(
        GRAPHKEY_DIR=str(folder / "cache"), GRAPHKEY_MAX_SIZE="8M", GRAPHKEY_TRUST_UNSIGNED="1",
        GRAPHKEY_REMOTE=str(folder / "remote"), GRAPHKEY_REMOTE_RETRY="1s",
        TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"), TRITON_HOME=str(folder),
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    )  # fmt: skip
    chance, counts = random.Random(seed), collections.Counter()
    context = multiprocessing.get_context("spawn")

    def hire(target, backend, *more):
        worker = context.Process(target=target, args=(folder, backend, *more), name=backend)
        worker.start()
        return worker

    for backend in backends:
        hire(save_models, backend).join()
    # So that the slow compilers' entries are there to be damaged, and fetched again.
    for filler in [hire(start, backend, 1) for backend in backends]:
        filler.join()
    (folder / "outcomes").touch()
    workers = [hire(work, backend, chance.random()) for backend in (*backends, backends[0])]
    with open(folder / "outcomes") as outcomes:
        while (
            counts.total() < operations or faulted_misses(counts, backends) < misses
        ) and not counts["CRASH"]:
            # By starts and not by time, so that a slow machine still gets to its hits.
            due = counts.total() + STARTS_A_FAULT
            while counts.total() < due and all(worker.exitcode is None for worker in workers):
                time.sleep(0.05)
                counts.update(outcomes.read().splitlines())
            [act] = chance.choices([*OUTSIDE_FAULTS], OUTSIDE_FAULTS.values())
            counts[f"fault: {act}"] += 1
            counts["CRASH"] += sum(bool(worker.exitcode) for worker in workers)
            if act == "kill":
                victim = workers.pop(chance.randrange(len(workers)))
                victim.kill()
                victim.join()
                workers.append(hire(work, victim.name, chance.random()))
            else:
                with contextlib.suppress(OSError, IndexError, graphkey.GraphkeyError):
                    strike(act, folder, chance)
        (folder / "stop").touch()
        for worker in workers:
            worker.join(300)
            counts["CRASH"] += worker.exitcode != 0
            worker.kill()
        return counts + collections.Counter(outcomes.read().splitlines())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("backends", nargs="*", default=BACKENDS)
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--faulted-misses", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        totals = soak(
            Path(scratch), given.backends, given.operations, given.faulted_misses, given.seed
        )
    for name, count in sorted(totals.items()):
        print(f"{name:<32} {count}")
    failed = any(name.split()[-1].isupper() for name in totals)
    raise SystemExit(failed or not all(totals[f"{each}: hit"] for each in given.backends))
