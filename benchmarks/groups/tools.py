"""The graph tools, against their peers and against smaller graphs."""

import os
from pathlib import Path

from benchmarks.harness import Program, Row, race
from benchmarks.setting import WALK, fixture, ours, real


def _clean():
    """Nobody should pay for deleting or flushing what the one before it wrote."""
    Path("out.onnx").unlink(missing_ok=True)
    os.sync()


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
            Program("graphkey", ["-m", "graphkey", "dedup", path, "-o", "out.onnx"], _clean),
            *(
                Program(name, ["-c", f"source = {path!r}\n{code}"], _clean)
                for name, code in peers.items()
            ),
            rounds=3,
            warm_up=0,
        )
        yield Row(f"dedup, whole process, {title}", us, others, 1 / 3 if "MB" in title else 1 / 1.5)
    share = us.peak_bytes / min(others, key=lambda other: other.median).peak_bytes
    yield f"On the 400 MB model dedup takes {share:.0%} of the fastest peer's memory (target: 50%)."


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
                rounds=5,
            )
            yield Row(
                f"ten times the {'bytes' if form == 'bytes' else 'nodes, ' + form}: {tool}",
                large,
                [small],
                12,
            )
