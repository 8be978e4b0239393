"""The slow compilers, whole and in pieces."""

from benchmarks.harness import Call, Row, in_child, race
from benchmarks.setting import FEEDS, fixture, ours, real, settled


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

    in_child(
        f"import openvino as o; o.save_model(o.Core().read_model({real('minilm')!r}), 'minilm.xml', False)"
    )
    settled("minilm.xml"), settled("minilm.bin")
    hooked = "import graphkey; graphkey.install(); import openvino; core = openvino.Core()"
    for given, model, most in (
        ("a path", "'minilm.xml'", 1.1),
        ("a `Model`", "core.read_model('minilm.xml')", 1),
    ):
        setups = {"graphkey": hooked, "its own cache": own, "no cache": own.rpartition(";")[0]}
        us, peer, cold = race(
            *(
                Call(name, f"{setup}; model = {model}", "kept = core.compile_model(model, 'CPU')")
                for name, setup in setups.items()
            ),
            rounds=21,
            warm_up=2,
        )
        yield Row(f"`compile_model` from {given}, MiniLM as IR", us, [peer], most)
        yield Row(f"`compile_model` from {given}, MiniLM as IR", us, [cold])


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
    newest = "sorted(graphkey.Cache('layer').entries(), key=lambda entry: entry.created)[-2:]"
    seconds = float(in_child(f"import graphkey; print(max(e.compile_seconds for e in {newest}))"))
    yield (
        f"With all weights of the last layer changed, {seconds / edits[1].seconds[-1]:.0%} of the "
        "time goes to IREE's compiler."
    )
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
        race(*runs, rounds=41)
        yield Row(f"five runs in pieces, {driver}", runs[1], runs[:1], 1.15)
        yield Row(f"five runs with separate weights, {driver}", runs[2], runs[:1], 1.15)
