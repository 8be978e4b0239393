"""Starts each program plainly, as a miss, and on a new machine that has only the remote.

    python -m benchmarks.zoo [--keep FOLDER] [NAME ...]

With `--keep`, plain answers and compiled graphs are kept for the next run. It exits 1 if an answer
is wrong, or if under 90% of the programs start without any trace.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.zoo.machine import PROGRAMS, answer_of

TARGET = 0.9


def start(folder, names, environment, *, hooked=True):
    folder.mkdir(exist_ok=True)
    run = [sys.executable, "-m", "graphkey", "run", "--direct", "--"] if hooked else []
    command = [*run, sys.executable, "-m", "benchmarks.zoo.machine", folder, *names]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # With more threads, sums come out in any order.
    fixed = {
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    if names:
        subprocess.run(command, env=os.environ | fixed | environment, check=True, **quiet)


def start_thrice(work, lane, names):
    shared = {"GRAPHKEY_REMOTE": (work / "remote").as_uri(), "GRAPHKEY_TRUST_UNSIGNED": "1"}
    shared |= {"GRAPHKEY_REMOTE_TIMEOUT": "60", "GRAPHKEY_UPLOAD_WAIT": "60"}  # every core is busy
    unanswered = [name for name in names if "answer" not in answer_of(work / "plain", name)]
    start(work / "plain", unanswered, {}, hooked=False)
    start(work / "first", names, shared | {"GRAPHKEY_DIR": str(work / "cache")})
    shutil.rmtree(new := work / f"new-{lane}", ignore_errors=True)
    bare = {"GRAPHKEY_DIR": str(new), "TORCHINDUCTOR_CACHE_DIR": str(new / "own"), "CXX": "absent"}
    start(work / "second", names, shared | bare | {"GRAPHKEY_REMOTE_READ_ONLY": "1"})


def events_of(folder, name):
    return [*map(json.loads, filter(None, (folder / f"{name}.log").read_text().splitlines()))]


def verdict(work, name):
    """One of direct, traced, wrong and skipped, and why."""
    plain, first, second = (answer_of(work / each, name) for each in ("plain", "first", "second"))
    if "answer" not in plain:
        return "skipped", plain.get("lacks") or plain["error"].splitlines()[-1]
    if not plain == first == second:
        return "wrong", (first.get("error") or second.get("error") or "another answer")[-300:]
    events = events_of(work / "second", name)
    if events and all(event.get("direct") for event in events):
        return "direct", ""
    told = [e for each in ("first", "second") for e in events_of(work / each, name)[-9:]]
    reasons = dict.fromkeys(e["reason"] for e in told if e["outcome"] == "traced")
    return "traced", "; ".join(reasons) or "; ".join(event["reason"] for event in events)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    given, lanes = parser.parse_args(), os.cpu_count()
    if unknown := set(given.names) - PROGRAMS.keys():
        parser.error(f"the zoo has no {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        (work := (given.keep or Path(folder)).absolute()).mkdir(exist_ok=True)
        list(
            pool.map(lambda lane: start_thrice(work, lane, given.names[lane::lanes]), range(lanes))
        )
        verdicts = {name: verdict(work, name) for name in given.names}
    for name, (how, why) in verdicts.items():
        print(f"{name}: {how}" + (f": {why}" if why else ""))
    ran = [how for how, _ in verdicts.values() if how != "skipped"]
    print(
        f"{ran.count('direct')} of {len(ran)} start without a trace; {ran.count('wrong')} are wrong"
    )
    return "wrong" in ran or ran.count("direct") < TARGET * max(len(ran), 1)


sys.exit(main())
