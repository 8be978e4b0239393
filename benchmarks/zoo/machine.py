"""Runs programs of the zoo, each in a process of its own, and writes down what came of each.

To spare their imports, the processes are forks of one that has imported torch and transformers.
"""

import hashlib
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

from benchmarks.zoo import architectures, workloads

PROGRAMS = architectures.PROGRAMS | workloads.PROGRAMS
RANKS = {"torchrun_with_ddp": 2}


def run(folder, name):
    import torch

    torch.manual_seed(0)
    try:
        numbers = torch.as_tensor(PROGRAMS[name]()).detach().double().contiguous()
        answer = {"answer": hashlib.sha256(numbers.numpy().tobytes()).hexdigest()}
    except ModuleNotFoundError as error:
        answer = {"lacks": error.name}
    except Exception:
        answer = {"error": traceback.format_exc()}
    Path(folder, f"{name}.json").write_text(json.dumps(answer))


def answer_of(folder, name):
    path = folder / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {"error": "it crashed"}


def main(folder, *names):
    if "RANK" in os.environ:
        return run(folder, *names)
    import transformers.modeling_utils  # noqa: F401

    for name in names:
        Path(folder, f"{name}.log").write_text("")
        os.environ |= {"GRAPHKEY_RUN_LOG": f"{folder}/{name}.log", "GRAPHKEY_PROGRAM": name}
        if name in RANKS:
            torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
            ranks = [f"--nproc-per-node={RANKS[name]}", "-m", __spec__.name, folder, name]
            subprocess.run([sys.executable, *torchrun, *ranks])
        elif child := os.fork():
            os.waitpid(child, 0)
        else:
            return run(folder, name)  # it exits as any program does
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
