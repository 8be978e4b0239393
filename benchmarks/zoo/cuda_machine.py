"""Runs programs of the GPU's zoo, each in a fork, and writes down what each did."""

import json
import os
import sys
import time
import traceback
from pathlib import Path

import torch
import torch._inductor.runtime.compile_tasks
import transformers.modeling_utils  # noqa: F401

from benchmarks.zoo.cuda_programs import PROGRAMS


def run(folder, name):
    torch.manual_seed(0)
    if "GRAPHKEY_ENABLE" not in os.environ:
        # The mock's timings go by machine code, so a tuning's candidates need graphkey's `ptxas`.
        torch._inductor.runtime.compile_tasks._set_triton_ptxas_path()
    try:
        work = PROGRAMS[name]()
        if int(os.environ["TORCHINDUCTOR_COMPILE_THREADS"]) > 1:
            from torch._inductor.async_compile import AsyncCompile

            AsyncCompile.wait_pool_ready()  # or a small program is over before they are
        os.environ["NULLCARD_LOG"] = f"{folder}/{name}.launches"
        began = time.perf_counter()
        work()
        torch.cuda.synchronize()
        answer = {"seconds": time.perf_counter() - began}
    except ModuleNotFoundError as error:
        answer = {"lacks": error.name}
    except Exception:
        answer = {"error": traceback.format_exc()}
    Path(folder, f"{name}.json").write_text(json.dumps(answer))


def main(folder, *names):
    for name in names:
        for ending in ("log", "launches", "programs"):
            Path(folder, f"{name}.{ending}").write_text("")
        os.environ["GRAPHKEY_RUN_LOG"] = f"{folder}/{name}.log"
        os.environ["ZOO_PROGRAMS"] = f"{folder}/{name}.programs"
        os.environ["GRAPHKEY_PROGRAM"] = name
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            return run(folder, name)  # it exits as any program does
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
