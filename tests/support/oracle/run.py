"""Starts made-up programs in direct mode, changes them, and compares each hit with a fresh trace.

    python -m tests.support.oracle.run FOLDER FIRST LAST [CHANGES_FOR_EACH]

It prints a line of JSON for each program. The first starts come from a Python with another seed for
its hashes, and so with other addresses too. Each later start makes all of the program's objects anew,
and one that changes the whole process runs in a fork.
"""

import gc
import json
import os
import random
import re
import subprocess
import sys
import types
from pathlib import Path

import torch
import torch._dynamo

import graphkey
from graphkey._runtimes.torch.direct.job import FrameJob
from graphkey.plugin import OwnError
from tests.support.oracle import changes, programs

FORKS_FOR_EACH = 2  # of the changes to the whole process, which are slow


class Traced(BaseException):
    """Ends a start that has no direct hit, as there is nothing to compare."""


def in_a_child(function, *arguments):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            answer = function(*arguments)
        except BaseException as error:
            answer = {"failed": f"{type(error).__name__}: {error}"[:300]}
        with open(writing, "w") as file:
            json.dump(answer, file)
        os._exit(0)
    os.close(writing)
    with open(reading) as file:
        text = file.read()
    os.waitpid(child, 0)
    return json.loads(text or '{"failed": "it crashed"}')


def load(path):
    torch._dynamo.pgo.reset_code_state()
    torch.utils.hooks.RemovableHandle.next_id = 0
    program = sys.modules[path.stem] = types.ModuleType(path.stem)
    program.__file__, program.__source__ = str(path), path.read_text()
    exec(compile(program.__source__, path, "exec"), vars(program))
    return program


def start(path, change, backend, *, only_a_hit=False):
    """What the program gives and leaves behind. None if the change cannot be made."""
    program, events = load(path), []
    shown = [vars(program).get(name) for name in ("A0", "A1", "B0", "B1")]  # by their addresses
    try:
        if change is not None:
            changes.changes_to(program)[change][1]()
        compiled, given = torch.compile(program.COMPILED, backend=backend, fullgraph="WHOLE" in vars(program)) if backend else program.COMPILED, (program.X, program.ARGUMENTS)  # fmt: skip
    except Exception:
        return None
    unsubscribe = graphkey.subscribe(events.append)
    build = FrameJob.build

    def skip_or_end(*arguments, **named):
        """After a direct hit the rest runs in plain Python, which is quicker than a trace."""
        if not any(event.direct for event in events):
            raise Traced
        raise OwnError(torch._dynamo.exc.Unsupported("it is left to Python"))

    if only_a_hit:  # a patch of torch's would be in the key, and so make every start a miss
        FrameJob.build = skip_or_end
    try:
        result = repr(compiled(*given))
    except Traced:
        return {"direct": [], "result": None}
    except Exception as error:
        result = f"raises {type(error).__name__}"
    finally:
        FrameJob.build = build
        unsubscribe()
    for value in (*shown, *(vars(program).get(name) for name in ("A0", "A1"))):
        result = result.replace(str(id(value)), "its address")
    left = [v for n, v in vars(program).items() if type(v) in (list, dict) and n[0] in "LD"]
    return {
        "result": re.sub(r"0x[0-9a-f]+|, grad_fn=<\w+>", "", f"{result} {left}"),
        "direct": [event.direct for event in events],
        "reasons": [event.reason for event in events if not event.direct],
    }


def compared(path, change):
    """`hit` unless all of it was traced, and what differs from a fresh trace."""
    is_local = change is None or change >= len(changes.OF_THE_PROCESS)
    run = (lambda function: function()) if is_local else in_a_child
    ours = run(lambda: start(path, change, "graphkey", only_a_hit=change is not None))
    if ours is None or "failed" in ours or not any(ours["direct"]):
        return ours and ours | {"hit": False}
    if run(lambda: start(path, change, None)).get("result") == ours["result"]:
        return ours | {"hit": True}  # where Python itself agrees, no trace is needed to tell
    fresh = run(lambda: start(path, change, "eager"))
    if ours["result"] != fresh.get("result"):  # a frame that was left to Python may be the cause
        ours = run(lambda: start(path, change, "graphkey"))
    stale = ours["result"] != fresh.get("result") and [ours["result"], fresh.get("result")]
    return ours | {"hit": True, "stale": stale}


def check(path, most):
    unchanged = compared(path, None)
    listed = [name for name, _ in changes.changes_to(load(path))]
    chance, count = random.Random(path.stem), len(changes.OF_THE_PROCESS)
    chosen = [*chance.sample(range(count), FORKS_FOR_EACH), *range(count, len(listed))]
    if "ORACLE_" in path.read_text():
        chosen += [at for at in range(count) if "variable" in listed[at] and at not in chosen]
    chance.shuffle(chosen)
    report = {"program": path.stem, "changes": 0, "hits": 0, "stale": {}, "failed": {}}
    report |= {"direct": unchanged["hit"] and all(unchanged["direct"]), "why": unchanged.get("reasons")}  # fmt: skip
    for change in [None, *chosen]:
        if report["changes"] == most or not unchanged["hit"]:
            break
        if outcome := unchanged if change is None else compared(path, change):
            name = "another seed for hashes" if change is None else listed[change]
            report["changes"] += 1
            report["hits"] += outcome["hit"]
            for kind in ("stale", "failed"):
                report[kind] |= {name: outcome[kind]} if outcome.get(kind) else {}
    return report


def warm_up():
    """So that no child has to import the compiler."""
    for backend in ("eager", "graphkey", "graphkey"):
        torch._dynamo.reset()
        torch.compile(lambda x: torch.addmm(x, x, x), backend=backend)(torch.ones(2, 2))
    torch._dynamo.reset()
    gc.freeze()


def main(folder, first, last, most="1000000", stage="second"):
    paths = [Path(folder, f"program_{seed}.py") for seed in range(int(first), int(last))]
    os.environ |= {"GRAPHKEY_DIRECT": "1", "GRAPHKEY_DIR": str(Path(folder, "cache"))}
    torch.set_num_threads(1)
    torch._dynamo.guards.profile_guard_manager = lambda *_: 0.0  # 35 ms a frame, for a log
    if stage == "first":
        warm_up()
        for path in paths:
            start(path, None, "graphkey")
            torch._dynamo.reset()
        return
    for seed, path in enumerate(paths, int(first)):
        if not path.exists():
            path.write_text(programs.source_of(seed))
    command = [sys.executable, "-m", __spec__.name, folder, first, last, most, "first"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": "random"})
    warm_up()
    for path in paths:
        print(json.dumps(in_a_child(check, path, int(most))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
