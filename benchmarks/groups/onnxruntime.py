"""Sessions: hits and misses, in a running process and in a new one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Call, Contender, FirstCall, Program, Row, Start, in_child, race
from benchmarks.setting import (
    FEEDS,
    PROGRAMS,
    TITLES,
    fixture,
    ours,
    real,
    s3_environment,
    settled,
    wait_for_builds,
)

BY_HAND = """
import onnxruntime
def options(level=99, saving="", **config):
    chosen = onnxruntime.SessionOptions()
    chosen.graph_optimization_level = onnxruntime.GraphOptimizationLevel(level)
    chosen.optimized_model_filepath, chosen.log_severity_level = saving, 3
    for name, value in config.items():
        chosen.add_session_config_entry(f"session.{name}", value)
    return chosen
def load(path):
    mapped = {"use_memory_mapped_ort_model": "1", "use_ort_model_bytes_for_initializers": "1"}
    return onnxruntime.InferenceSession(path, options(0, **mapped))
def save(source, path):
    beside = {"optimized_model_external_initializers_file_name": path + ".data"}
    return onnxruntime.InferenceSession(source, options(saving=path, **beside))
"""


def sessions():
    for name in ("minilm", "john"):
        title = TITLES[name]
        path, mapped = real(name), f"{name}.ort"
        in_child(f"{BY_HAND}save({path!r}, {mapped!r})")
        cached = f"kept = graphkey.InferenceSession({path!r})"
        plain = f"kept = onnxruntime.InferenceSession({path!r})"
        stored = Path(in_child(f"import graphkey; {cached}; print(kept.cache_result.path)"))
        us, slow, by_hand = race(
            FirstCall("graphkey", "import graphkey; graphkey.InferenceSession", cached),
            FirstCall("no cache", BY_HAND, plain),
            FirstCall(".ort by hand", BY_HAND, f"kept = load({mapped!r})"),
            rounds=11,
        )
        yield Row(f"session from a hit, {title}", us, [by_hand], 1.15)
        yield Row(f"session from a hit, {title}", us, [slow], 1)
        starts = ["-c", f"import graphkey; {cached}"], ["-c", f"import onnxruntime; {plain}"]
        us, slow, script = race(
            Program("graphkey", starts[0]),
            Program("no cache", starts[1]),
            Program(".ort by hand", ["-c", f"{BY_HAND}kept = load({mapped!r})"]),
            rounds=21,
        )
        yield Row(f"whole process on a hit, {title}", us, [script], 1.05)
        yield Row(f"whole process on a hit, {title}", us, [slow], 1)
        yield Start(f"onnxruntime: a session on {title}", slow, script, us)
        measured = Contender("measured", seconds=[slow.median - us.median])
        said = Contender("graphkey", seconds=[_said_to_be_saved(path) for _ in range(5)])
        yield Row(f"`seconds_saved`, {title}", said, [measured], 1.3, either_way=True)
        empty = "shutil.rmtree('cold', ignore_errors=True); os.sync()"
        form = next(stored.glob("model.*")).suffix
        saving = Call(
            f"optimize and save as {form}",
            BY_HAND + "import glob, os",
            f"kept = save({path!r}, 'new{form}')",
            "[os.remove(name) for name in glob.glob('new.*')]; os.sync()",
        )
        us, peer = race(ours(cached, empty, GRAPHKEY_DIR="cold"), saving, rounds=5)
        yield Row(f"a miss, {title}", us, [peer], 1.3)
        us, later, slow = race(
            Program("graphkey", starts[0], _empty_cache, env={"GRAPHKEY_DIR": "cold"}),
            Program(
                "graphkey",
                starts[0],
                _empty_cache,
                env={"GRAPHKEY_DIR": "cold", "GRAPHKEY_BUILD": "background"},
            ),
            Program("no cache", starts[1], _empty_cache),
            rounds=9,
        )
        yield Row(f"whole process on a miss, {title}", us, [slow])
        yield Row(f"whole process, building later, {title}", later, [slow], 1.4)

    path, running = real("minilm"), "for _ in range(5): session.run(None, feeds)"
    start = FEEDS + f"import graphkey, onnxruntime, time; session = {{}}.InferenceSession({path!r})"
    pair = [
        Call(n, start.replace("{}.", m + "."), running, "time.sleep(0.1)")
        for n, m in (("graphkey", "graphkey"), ("no cache", "onnxruntime"))
    ]
    race(*pair, rounds=11)
    yield Row("five runs of a session, MiniLM", pair[0], pair[1:], 1.05)


def _said_to_be_saved(path):
    """By a later hit on a new entry, as the first one checks every byte."""
    _empty_cache()
    code = f"""import os; os.environ["GRAPHKEY_DIR"] = "cold"
import graphkey; print(graphkey.InferenceSession({path!r}).cache_result.seconds_saved)"""
    return [float(in_child(code)) for _ in range(3)][-1]


def _empty_cache():
    if os.path.isdir("cold/graphkey-v1/pending"):
        wait_for_builds("cold")
    shutil.rmtree("cold", ignore_errors=True)
    os.sync()


def store():
    path = settled(fixture("tiny"))
    cached, plain = (f"{m}.InferenceSession({path!r})" for m in ("graphkey", "onnxruntime"))
    few, bare = race(ours(cached), Call("no cache", "import onnxruntime", plain), rounds=201)
    yield Row("session from a hit, two nodes", few, [bare])
    us, plain = race(
        Program("graphkey", ["-c", f"import graphkey; {cached}"]),
        Program("no cache", ["-c", f"import onnxruntime; {plain}"]),
        rounds=11,
    )
    yield Row("whole process on a hit, two nodes", us, [plain])


def remote():
    path = real("minilm")
    with s3_environment() as aws:
        env = aws | {
            "GRAPHKEY_REMOTE": "s3://models/b",
            "GRAPHKEY_TRUST_UNSIGNED": "1",
            "GRAPHKEY_DIR": "fetching",
            "GRAPHKEY_REMOTE_TIMEOUT": "30",  # a new SeaweedFS takes seconds over its first writes
        }
        session = f"kept = graphkey.InferenceSession({path!r})"
        subprocess.run(
            [sys.executable, "-c", f"import graphkey; {session}"], env=os.environ | env, check=True
        )
        finding = """
import obstore.store
store = obstore.store.from_url("s3://models/b", client_options={"allow_http": True})
from concurrent.futures import ThreadPoolExecutor
blobs = [item["path"] for item in store.list().collect() if "/blobs/" in item["path"]]
def download(blob):
    with open("download/" + blob[-64:], "wb") as file:
        file.writelines(store.get(blob).stream(1 << 20))"""
        download = f"with ThreadPoolExecutor(8) as pool: list(pool.map(download, blobs))\n{session}"
        fetch = session + "; assert kept.cache_result.tier == 'remote'"
        archive = subprocess.check_output(
            ["git", "archive", "8fa95e6", "src"], cwd=PROGRAMS.parents[1]
        )
        subprocess.run(["tar", "x"], input=archive, check=True)
        old = env | {"PYTHONPATH": os.path.abspath("src"), "GRAPHKEY_DIR": "old"}
        old["GRAPHKEY_REMOTE"] = "s3://models/old"  # it cannot read a manifest that is sealed
        filling = [sys.executable, "-c", f"import graphkey; {session}"]
        subprocess.run(filling, env=os.environ | old, check=True)
        us, earlier, peer = race(
            ours(fetch, "shutil.rmtree('fetching/graphkey-v1/entries')", **env),
            ours(fetch, "shutil.rmtree('old/graphkey-v1/entries', True)", name="0.3.0", **old),
            ours(
                download,
                "shutil.rmtree('download', ignore_errors=True); os.mkdir('download')",
                finding,
                "a download and a local hit",
                **aws,
            ),
            rounds=11,
            warm_up=2,
        )
    yield Row("remote hit from S3 on loopback, MiniLM", us, [peer], 1.3)
    yield Row("a process's later fetch of MiniLM", us, [earlier], 1.1)
