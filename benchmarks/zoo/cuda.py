"""Starts each program for a GPU plainly, as a miss, and on a new machine that has no compiler.

    nullcard -- python -m benchmarks.zoo.cuda [--keep FOLDER] [--workers-for miss|hit] [NAME ...]

It needs a mock of a card that logs its launches to the file in NULLCARD_LOG. A hit must make the
launches of the plain program on Inductor's warm cache, with no trial and no call of a compiler. It
exits 1 if one does not, or if under 90% of the programs start without any trace.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.zoo.cuda_programs import PROGRAMS
from benchmarks.zoo.machine import answer_of

TARGET = 0.9
# Each Python, Inductor's workers too, notes the programs that it starts.
NOTING = """import os, sys
def note(event, given):
    if event == "subprocess.Popen" and "ZOO_PROGRAMS" in os.environ:
        with open(os.environ["ZOO_PROGRAMS"], "a") as file: print(given[1], file=file)
sys.addaudithook(note)
"""
COMPILER = re.compile(r"ptxas|nvcc|\b(gcc|g\+\+|cc|clang)'")


def start(work, stage, names, home, added, workers=False):
    (folder := work / stage).mkdir(exist_ok=True)
    (home := work / home).mkdir(exist_ok=True)
    run = [sys.executable, "-m", "graphkey", "run", "--direct", "--"] if added else []
    command = [*run, sys.executable, "-m", "benchmarks.zoo.cuda_machine", folder, *names]
    environment = {
        **dict.fromkeys(("TRITON_HOME", "TORCH_EXTENSIONS_DIR", "GRAPHKEY_DIR"), str(home)),
        "TORCHINDUCTOR_CACHE_DIR": str(home / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "2" if workers else "1",
        "PYTHONPATH": os.pathsep.join([str(work / "noting"), os.environ.get("PYTHONPATH", ".")]),
        "LIBRARY_PATH": os.pathsep.join([str(work / "noting"), os.environ.get("LIBRARY_PATH", "")]),
        "NULLCARD_COUNT": "2",
        "OMP_NUM_THREADS": "1",
    }
    with open(folder / "printed", "a") as printed:
        if names:
            streams = {"stdout": printed, "stderr": printed}
            subprocess.run(command, env=os.environ | environment | added, check=True, **streams)


def start_each_way(work, lane, names, workers_for):
    shared = {"GRAPHKEY_REMOTE": (work / "remote").as_uri(), "GRAPHKEY_TRUST_UNSIGNED": "1"}
    shared |= {"GRAPHKEY_REMOTE_TIMEOUT": "60", "GRAPHKEY_UPLOAD_WAIT": "60"}  # every core is busy
    unanswered = [name for name in names if "seconds" not in answer_of(work / "warm", name)]
    for stage in ("cold", "warm"):
        start(work, stage, unanswered, "plain home", {})
    start(work, "first", names, "first home", shared, workers_for == "miss")
    shutil.rmtree(work / f"new-{lane}", ignore_errors=True)
    bare = dict.fromkeys(("CC", "CXX"), "absent") | {"GRAPHKEY_REMOTE_READ_ONLY": "1"}
    bare["PYTORCH_NVCC"] = "absent/nvcc"
    start(work, "second", names, f"new-{lane}", shared | bare, workers_for == "hit")
    start(work, "third", names, f"new-{lane}", shared | bare)


def link_cudas_runtime(link):
    """Its wheel lacks the name by which a linker asks for it."""
    [folder] = importlib.util.find_spec("nvidia").submodule_search_locations
    link.unlink(missing_ok=True)
    link.symlink_to(next(Path(folder).glob("*/lib/libcudart.so.*")))


def lines_of(work, stage, name, ending):
    return list(filter(None, (work / stage / f"{name}.{ending}").read_text().splitlines()))


def fault_of(work, name):
    for stage in ("first", "second"):
        if error := answer_of(work / stage, name).get("error"):
            return error[-600:]
    if compilers := [*filter(COMPILER.search, lines_of(work, "second", name, "programs"))]:
        return f"it ran {compilers[0][:200]}"
    plain, hit = (lines_of(work, stage, name, "launches") for stage in ("warm", "second"))
    if "timed" in hit:
        return "it tuned a kernel"
    # Plain PyTorch tunes some kernels at each start, so the launches after its last trial count.
    if "timed" in plain:
        last = len(plain) - plain[::-1].index("timed")
        plain, hit = plain[last:], hit[last - len(plain) :]
    if not plain or plain != hit:
        return f"it made other launches: {len(hit)}, and the plain program {len(plain)}"
    return ""


def verdict(work, name):
    """One of direct, traced, wrong and skipped, and why."""
    if "seconds" not in (plain := answer_of(work / "warm", name)):
        return "skipped", plain.get("lacks") or plain["error"].strip().splitlines()[-1]
    if fault := fault_of(work, name):
        return "wrong", fault
    first, second = (
        [*map(json.loads, lines_of(work, s, name, "log"))] for s in ("first", "second")
    )
    if missed := [each for each in second if each["outcome"] not in ("hit", "traced")]:
        return "wrong", f"{missed[0]['model']}: {missed[0]['reason']}"
    if not any(each["outcome"] == "traced" for each in second):
        return "direct", f"{ratio(work, name):.2f} of the warm cache's time"
    reasons = (each["reason"] for each in first + second if each["outcome"] == "traced")
    return "traced", "; ".join(dict.fromkeys(reasons))


def ratio(work, name):
    """From the loaded model to the last launch, with the entries on the machine."""
    return answer_of(work / "third", name)["seconds"] / answer_of(work / "warm", name)["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--workers-for", choices=["miss", "hit"])
    parser.add_argument("--lanes", type=int, default=os.cpu_count())
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    given = parser.parse_args()
    if unknown := set(given.names) - PROGRAMS.keys():
        parser.error(f"the zoo has no {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        work = (given.keep or Path(folder)).absolute()
        (work / "noting").mkdir(parents=True, exist_ok=True)
        (work / "noting" / "sitecustomize.py").write_text(NOTING)
        link_cudas_runtime(work / "noting" / "libcudart.so")

        def run_lane(lane):
            start_each_way(work, lane, given.names[lane :: given.lanes], given.workers_for)

        list(pool.map(run_lane, range(given.lanes)))
        verdicts = {name: verdict(work, name) for name in given.names}
        ratios = [ratio(work, n) for n, (how, _) in verdicts.items() if how in ("direct", "traced")]
    for name, (how, why) in verdicts.items():
        print(f"{name}: {how}: {why}")
    ran = [how for how, _ in verdicts.values() if how != "skipped"]
    print(
        f"{ran.count('direct')} of {len(ran)} start without a trace; {ran.count('wrong')} are wrong"
    )
    print(f"The median hit takes {statistics.median(ratios or [0]):.2f} of the warm cache's time")
    return "wrong" in ran or ran.count("direct") < TARGET * max(len(ran), 1)


if __name__ == "__main__":
    sys.exit(main())
