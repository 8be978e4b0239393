"""What is measured, against which peer, and to what target. Each function yields rows or notes."""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import Call, Program, Row, in_child, race

WALK = {"GRAPHKEY_MEMO": "0"}
TITLES = {"minilm": "MiniLM", "minilm_quantized": "quantized MiniLM", "john": "Piper"}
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


def blake3_peers(path):
    reading = f"""
        hasher = blake3.blake3()
        with open({path!r}, "rb", 0) as file:
            while count := file.readinto(buffer):
                hasher.update(buffer[:count])"""
    setup = "import blake3; buffer = memoryview(bytearray(1 << 18))"
    mapping = f"blake3.blake3().update_mmap({path!r}).digest()"
    return [Call("BLAKE3, read", setup, reading), Call("BLAKE3, mapped", setup, mapping)]


def fingerprints():
    for name in ("minilm", "john"):
        path = real(name)
        hashing = f"hashlib.sha256(onnx.load({path!r}).SerializeToString()).digest()"
        us, naive, *raw = race(
            ours(f"graphkey.fingerprint({path!r})", **WALK),
            Call("onnx.load, serialize, SHA-256", "import hashlib, onnx", hashing),
            *blake3_peers(path),
            rounds=21,
        )
        title = f"full fingerprint, {TITLES[name]}"
        yield Row(title, us, [naive], 1 / 4 if name == "john" else 1 / 3)
        if name == "minilm":
            yield Row(title, us, raw, 1.2)
    path = real("minilm")
    us, *raw = race(ours(f"graphkey.Cache().key({path!r})"), *blake3_peers(path), rounds=31)
    yield Row("key of an unchanged file", us, raw, 1 / 30)
    copy = ours(
        "graphkey.fingerprint('copy')", "os.utime('copy')", f"shutil.copy({path!r}, 'copy')"
    )
    us, *raw = race(copy, *blake3_peers(path), rounds=31)
    yield Row("fingerprint of a copy seen before", us, raw, 1.1)
    [us] = race(
        Program("graphkey", ["-m", "graphkey", "hash", fixture("huge")], env=WALK), rounds=1
    )
    yield f"`graphkey hash` of a 2.2 GB model peaks at {us.peak_bytes / 1e6:.0f} MB (target: 150)."
    os.remove("huge.onnx.data")


def sessions():
    for name, title in TITLES.items():
        path, artifacts = real(name), [f"{name}.ort", f"{name}.onnx"]
        in_child(BY_HAND + "".join(f"save({path!r}, {each!r})\n" for each in artifacts))
        cached = f"kept = graphkey.InferenceSession({path!r})"
        plain = f"kept = onnxruntime.InferenceSession({path!r})"
        in_child(f"import graphkey; {cached}")  # a process that has compiled allocates faster
        us, slow, *by_hand = race(
            ours(cached),
            Call("no cache", BY_HAND, plain),
            *(Call(f"{Path(a).suffix} by hand", BY_HAND, f"kept = load({a!r})") for a in artifacts),
            rounds=15,
            warm_up=2,
        )
        yield Row(f"session from a hit, {title}", us, by_hand, 1.1)
        yield Row(f"session from a hit, {title}", us, [slow], 1)
        best = min(zip(by_hand, artifacts, strict=True), key=lambda pair: pair[0].median)[1]
        us, slow, script = race(
            Program("graphkey", ["-c", f"import graphkey; {cached}"]),
            Program("no cache", ["-c", f"import onnxruntime; {plain}"]),
            Program("by hand", ["-c", f"{BY_HAND}kept = load({best!r})"]),
            rounds=21,
        )
        yield Row(f"whole process on a hit, {title}", us, [script], 1.15)
        yield Row(f"whole process on a hit, {title}", us, [slow], 1)
        if name != "minilm_quantized":
            empty = "shutil.rmtree('cold', ignore_errors=True); os.sync()"
            saving = Call(
                "optimize and save",
                BY_HAND + "import os",
                f"kept = save({path!r}, 'new.ort')",
                "os.path.exists('new.ort') and os.remove('new.ort'); os.sync()",
            )
            us, peer = race(ours(cached, empty, GRAPHKEY_DIR="cold"), saving, rounds=9)
            yield Row(f"a miss, {title}", us, [peer], 1.3)

    path, running = real("minilm"), "for _ in range(5): session.run(None, feeds)"
    start = FEEDS + f"import graphkey, onnxruntime, time; session = {{}}.InferenceSession({path!r})"
    pair = [
        Call(n, start.replace("{}.", m + "."), running, "time.sleep(0.1)")
        for n, m in (("graphkey", "graphkey"), ("no cache", "onnxruntime"))
    ]
    race(*pair, rounds=31)
    yield Row("five runs of a session, MiniLM", pair[0], pair[1:], 1.05)
    yield (
        f"Four processes with a MiniLM session each take {_memory_of_four('graphkey', path)} MB in "
        f"all from the cache, and {_memory_of_four('onnxruntime', path)} MB without it (PSS)."
    )


def _memory_of_four(module, path):
    code = f"{FEEDS}import {module}; s = {module}.InferenceSession({path!r}); s.run(None, feeds)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", code + "; print(flush=True); input()"]
    processes = [subprocess.Popen(command, **pipes) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    rollups = [Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in processes]
    for process in processes:
        process.communicate(b"\n")
    return round(sum(int(text.split("Pss:")[1].split()[0]) for text in rollups) * 1024 / 1e6)


def store():
    path = settled(fixture("tiny"))
    cached, plain = (f"{m}.InferenceSession({path!r})" for m in ("graphkey", "onnxruntime"))
    for count in (10, 10_000):
        code = "import sys, benchmarks.fixtures as f; f.many_entries(*sys.argv[1:])"
        in_child(code, count, f"cache-{count}", path)
    many, few, bare = race(
        ours(cached, GRAPHKEY_DIR="cache-10000"),
        ours(cached, name="10 entries", GRAPHKEY_DIR="cache-10"),
        Call("no cache", "import onnxruntime", plain),
        rounds=201,
    )
    yield Row("a hit among 10,000 entries", many, [few], 1.1)
    yield Row("session from a hit, two nodes", few, [bare])


def dedup():
    peers = {
        "onnxoptimizer": """import onnx, onnxoptimizer
passes = "extract_constant_to_initializer eliminate_duplicate_initializer "
passes += "eliminate_common_subexpression eliminate_deadend eliminate_unused_initializer"
onnx.save(onnxoptimizer.optimize(onnx.load(source), passes.split()), "out.onnx")""",
        "onnx-ir": """import onnx_ir
from onnx_ir.passes import common as p
model = onnx_ir.load(source)
for step in (p.LiftConstantsToInitializersPass(True, 0), p.DeduplicateHashedInitializersPass(),
             p.CommonSubexpressionEliminationPass(), p.RemoveUnusedNodesPass()):
    model = step(model).model
onnx_ir.save(model, "out.onnx")""",
        "onnxslim": """import onnxslim
onnxslim.slim(source, "out.onnx", no_shape_infer=True,
              skip_optimizations=["constant_folding", "graph_fusion"])""",
    }
    models = {"MiniLM": real("minilm"), "Piper": real("john"), "400 MB": fixture("weighty", 400, 0)}
    for title, path in models.items():
        us, *others = race(
            Program("graphkey", ["-m", "graphkey", "dedup", path, "-o", "out.onnx"]),
            *(Program(name, ["-c", f"source = {path!r}\n{code}"]) for name, code in peers.items()),
            rounds=3,
            warm_up=0,
        )
        yield Row(f"dedup, whole process, {title}", us, others, 1 / 3 if "MB" in title else 1 / 1.5)


def scaling():
    calls = {
        "hash": "graphkey.fingerprint(a)",
        "diff": "graphkey.diff(a, b)",
        "dedup": "graphkey.dedup(a, 'out.onnx')",
        "partition": "[piece.digest for piece in graphkey.partition(a, lambda n: n != 'Erf')]",
    }
    sizes = {
        form: {
            f"{n:,} nodes": [fixture("shaped", form, n, e) for e in ("plain", "edited")]
            for n in (100_000, 10_000)
        }
        for form in ("chain", "wide", "diamonds")
    }
    sizes["bytes"] = {
        f"{n} MB": [fixture("weighty", n, seed) for seed in (0, 1)] for n in (400, 40)
    }
    for tool, call in calls.items():
        for form, pairs in sizes.items():
            large, small = race(
                *(
                    ours(call, "gc.collect()", f"import gc, onnx; a, b = {pair!r}", name, **WALK)
                    for name, pair in pairs.items()
                ),
                rounds=3,
            )
            yield Row(
                f"ten times the {'bytes' if form == 'bytes' else 'nodes, ' + form}: {tool}",
                large,
                [small],
                12,
            )


def openvino():
    path = real("john")
    own = "import openvino; core = openvino.Core(); core.set_property({'CACHE_DIR': 'own'})"
    us, peer = race(
        ours(f"kept = graphkey.Cache().compile({path!r}, 'openvino').load()"),
        Call("its own cache", own, f"kept = core.compile_model({path!r}, 'CPU')"),
        rounds=11,
        warm_up=2,
    )
    yield Row("OpenVINO hit, Piper", us, [peer], 1.1)


def iree():
    path = real("minilm")

    def compiling(source, name="graphkey", before="", modes="", **env):
        timed = f"kept = graphkey.Cache().compile({source!r}, 'iree', shapes, {modes}).load()"
        return ours(timed, before, FEEDS + "import onnx, iree.compiler", name, **env)

    # Each starts from a cache that holds the pieces of the unedited model.
    restore = "shutil.rmtree('{0}', ignore_errors=True); shutil.copytree('pieces', '{0}'); graphkey.Cache().verify()"
    modes = ("incremental=True", "incremental=True, weights='separate'", "weights='separate'")
    for mode in modes:
        in_child(
            f"{FEEDS}import graphkey; graphkey.Cache('pieces').compile({path!r}, 'iree', shapes, {mode})"
        )
    edits = [
        compiling(
            settled(fixture("edited_minilm", edit)),
            before=restore.format(edit),
            modes=mode,
            GRAPHKEY_DIR=edit,
        )
        for edit, mode in (("operator", modes[0]), ("layer", modes[0]), ("all", modes[1]))
    ]
    empty = "shutil.rmtree('cold', ignore_errors=True)"
    whole, hit, *_ = race(
        compiling(path, "a whole compile", empty, GRAPHKEY_DIR="cold"),
        compiling(path),
        *edits,
        rounds=3,
        warm_up=2,
    )
    yield Row("IREE hit, MiniLM at 1x32", hit, [whole], 1 / 200)
    yield Row("incremental, one operator of the last layer changed", edits[0], [whole], 1 / 4)
    yield Row("incremental, all weights of the last layer changed", edits[1], [whole], 1 / 4)
    yield Row("separate weights, every weight changed", edits[2], [whole], 1 / 10)

    for driver in ("local-task", "local-sync"):
        loaded = (
            FEEDS
            + f"result = graphkey.Cache().compile({path!r}, 'iree', shapes, dict(driver={driver!r}), "
        )
        runs = [
            ours(
                "for _ in range(5): result.run(feeds)",
                "",
                loaded + f"{mode})",
                name,
                GRAPHKEY_DIR="pieces",
            )
            for name, mode in (
                ("the whole model", ""),
                ("graphkey", modes[0]),
                ("graphkey", modes[2]),
            )
        ]
        race(*runs, rounds=21)
        yield Row(f"five runs in pieces, {driver}", runs[1], runs[:1], 1.15)
        yield Row(f"five runs with separate weights, {driver}", runs[2], runs[:1], 1.15)


def remote():
    path = real("minilm")
    serving = """
import pathlib, tempfile
from tests.support import servers
with tempfile.TemporaryDirectory() as folder, servers.s3_server(pathlib.Path(folder)) as port:
    print(*(f"{name}={value}" for name, value in servers.aws_environment(port).items()), flush=True)
    input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", serving], **pipes) as server:
        aws = dict(pair.split("=") for pair in server.stdout.readline().split())
        env = aws | {
            "GRAPHKEY_REMOTE": "s3://models/b",
            "GRAPHKEY_TRUST_UNSIGNED": "1",
            "GRAPHKEY_DIR": "fetching",
        }
        session = f"kept = graphkey.InferenceSession({path!r})"
        subprocess.run(
            [sys.executable, "-c", f"import graphkey; {session}"], env=os.environ | env, check=True
        )
        finding = """
import obstore.store
store = obstore.store.from_url("s3://models/b", client_options={"allow_http": True})
blob = max(store.list().collect(), key=lambda item: item["size"])["path"]"""
        download = f"with open('download', 'wb') as file: file.writelines(store.get(blob).stream(1 << 20))\n{session}"
        us, peer = race(
            ours(
                session + "; assert kept.cache_result.tier == 'remote'",
                "shutil.rmtree('fetching/graphkey-v1/entries')",
                **env,
            ),
            ours(
                download,
                "os.path.exists('download') and os.remove('download')",
                finding,
                "a download and a local hit",
                **aws,
            ),
            rounds=15,
            warm_up=2,
        )
        server.communicate("\n")
    yield Row("remote hit from S3 on loopback, MiniLM", us, [peer], 1.3)


def paddle():
    building = """
import hashlib, paddle
paddle.enable_static()
program = paddle.static.Program()
with paddle.static.program_guard(program):
    x = paddle.static.data("x", [-1, 8])
    for _ in range(1250):
        x = paddle.tanh(x * 1.5) + x
def serialized():
    paddle.base.core.serialize_pir_program(program, "program.json")
    return hashlib.sha256(open("program.json", "rb").read()).digest()"""
    keying = "graphkey.Cache().key(program, 'cinn', architecture='sm_80')"
    first, again, peer = race(
        ours(keying, setup=building, **WALK),
        ours(keying, setup=building),
        Call("serialize, SHA-256", building, "serialized()"),
        rounds=9,
    )
    yield Row("key of a Paddle program of 5,000 operators, first time", first, [peer])
    yield Row("key of a Paddle program of 5,000 operators, seen before", again, [peer])


def clients():
    script = Path(__file__).with_name("client_programs.py")
    for client in ("piper", "fastembed", "rapidocr"):
        code = f"import benchmarks.client_programs as c; print(*c.arguments_for({client!r}), sep='\\n')"
        program = [script, *in_child(code).splitlines()]
        us, plain = race(
            Program("graphkey run", ["-m", "graphkey", "run", sys.executable, *program]),
            Program("no cache", program),
            rounds=7,
            warm_up=2,
        )
        yield Row(f"an unchanged program: {client}", us, [plain])


GROUPS = (fingerprints, sessions, store, dedup, scaling, openvino, iree, remote, paddle, clients)
