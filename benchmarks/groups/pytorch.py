"""PyTorch: unchanged programs under `graphkey run`, and `graphkey.torch.compile`."""

import json
import math
import operator
import os
from functools import partial
from pathlib import Path

from benchmarks.harness import Contender, FirstCall, Row, Script, Start, in_child, race
from benchmarks.setting import PROGRAMS, RUN, emptying, s3_environment, signing, wait_for_builds

# PyTorch's own way to another machine, around a program that is not changed.
_SAVING = """import runpy, sys, torch
runpy.run_path(sys.argv[1])
open("artifacts", "wb").write(torch.compiler.save_cache_artifacts()[0])"""
_LOADING = """import runpy, sys, torch
torch.compiler.load_cache_artifacts(open("artifacts", "rb").read())
runpy.run_path(sys.argv[1])"""
_TITLES = {
    "embedding": "MiniLM embeds",
    "generation": "DistilGPT2 generates",
    "fine_tuning": "MiniLM is fine-tuned",
}
_LOADED = """
import torch
from tests.support.torch_models import fine_tune, real_module
module, inputs = real_module("MiniLM")
torch.set_grad_enabled(False)
"""
_OURS = "import graphkey.torch; kept = graphkey.torch.compile(module, (), inputs); kept(**inputs)"


def embedding():
    yield from _program("embedding", 1 / 4)


def generation():
    yield from _program("generation", 1 / 4)


def fine_tuning():
    yield from _program("fine_tuning", 1 / 2)


def llama(device="cpu", most=1 / 6):
    os.environ["DEVICE"] = device
    yield from _beside_eager("llama", "a tiny Llama's `generate`", most)


def lora():
    yield from _beside_eager("lora", "`Trainer` with LoRA and bf16", 1 / 3)


def tiny_functions():
    path = PROGRAMS / "tiny_functions.py"
    hit, warm = race(
        Script("graphkey", [*RUN, path], env=_inductor("ours")),
        Script("Inductor's warm cache", [path], env=_inductor("theirs")),
        rounds=3,
    )
    assert hit.printed == warm.printed
    yield Row("300 tiny functions, hits without direct mode", hit, [warm], 1)


def _beside_eager(name, title, most):
    path, env = (
        PROGRAMS / f"{name}.py",
        _inductor(f"{name}-own") | {"TRANSFORMERS_VERBOSITY": "error"},
    )
    ours = {"env": env | {"GRAPHKEY_DIRECT": "1"}}
    [cold] = race(Script("cold `torch.compile`", [path], env=env), rounds=1, warm_up=0)
    Script("graphkey", [*RUN, path], **ours).once()
    direct, warm, eager = race(
        Script("graphkey", [*RUN, path], **ours),
        Script("Inductor's warm cache", [path], env=env),
        Script("eager", [path, "eager"], env=env),
        rounds=3,
        warm_up=0,
    )
    assert direct.printed[0]["answer"] == warm.printed[0]["answer"]
    yield Start(f"PyTorch: {title}", cold, warm, direct)
    yield Row(f"{title}, a direct hit, from the loaded model", direct["last"], [warm["last"]], most)
    yield Row(f"{title}, a direct hit", direct, [eager], 1.15)


def _inductor(folder):
    """Its precompiled headers are under TMPDIR, whichever folder it is given."""
    os.makedirs(folder, exist_ok=True)
    return dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), os.path.abspath(folder))


def _program(name, most_directly):
    path, title = PROGRAMS / f"{name}.py", f"PyTorch {name.replace('_', '-')}"
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    in_child("import sys; exec(open(sys.argv[1]).read().partition('began')[0])", path)  # downloads
    emptying("theirs", "ours", "cache", "report")()

    def script(name, *arguments, empty=(), own="ours", **env):
        def before():
            emptying(*empty)()
            _inductor(own)

        env |= _inductor(own) | {"HF_HUB_OFFLINE": "1"}
        return Script(name, [*arguments, path], before, env=env)

    with s3_environment() as aws:
        remote = aws | signing() | {"GRAPHKEY_REMOTE": f"s3://models/{name}"}
        new = remote | {
            "GRAPHKEY_DIR": "new",
            "CXX": "absent",
            "own": "bare",
            "empty": ["new", "bare"],
        }
        cold, miss = race(
            script("cold `torch.compile`", "-c", _SAVING, own="theirs"),
            script("graphkey", *RUN, GRAPHKEY_DIRECT="1", **remote),
            rounds=1,
            warm_up=0,
        )
        [carried] = race(
            script("`load_cache_artifacts`", "-c", _LOADING, own="bare", empty=["bare"]),
            rounds=1,
            warm_up=0,
        )
        warm, hit, direct, fetched, fetched_directly = race(
            script("Inductor's warm cache", own="theirs"),
            script("graphkey", *RUN, empty=["report"], GRAPHKEY_RUN_REPORT="report"),
            script("graphkey", *RUN, GRAPHKEY_DIRECT="1"),
            script("graphkey", *RUN, **new),
            script("graphkey", *RUN, GRAPHKEY_DIRECT="1", **new),
            rounds=3,
            warm_up=0,
        )
    everyone = cold, miss, carried, warm, hit, direct, fetched, fetched_directly
    # Threads add up an embedding's gradient in any order, so plain training varies in its last bit.
    agree = partial(math.isclose, rel_tol=1e-6) if name == "fine_tuning" else operator.eq
    for each in everyone:
        answers = each.printed[0]["answer"], cold.printed[0]["answer"]
        assert agree(*answers), (each.name, *answers)
    yield Start(f"PyTorch: {_TITLES[name]}", cold, warm, direct, fetched_directly)
    yield Row(
        f"{title}, a direct hit, from the loaded model",
        direct["last"],
        [warm["last"]],
        most_directly,
    )
    yield Row(f"{title}, a direct hit", direct, [warm])
    yield Row(f"{title}, a direct hit on a new machine", fetched_directly, [cold])
    yield Row(f"{title}, a direct hit on a new machine", fetched_directly, [carried], 1 / 2)
    yield Row(f"{title}, a hit", hit, [warm], 1)
    yield Row(f"{title}, a hit on a new machine", fetched, [warm], 1.25)
    yield Row(f"{title}, a hit on a new machine", fetched, [carried], 1 / 2)
    yield Row(f"{title}, a miss in direct mode, with its upload", miss, [cold], 1.2)
    claimed = sum(
        json.loads(line)["seconds_saved"] for line in Path("report").read_text().splitlines()
    )
    measured = Contender("measured", seconds=[cold.median - hit.median])
    yield Row(
        f"{title}, `seconds_saved`", Contender("graphkey", seconds=[claimed]), [measured], 1.3, True
    )
    if name != "embedding":
        return
    yield Row(f"{title}, a hit, to the first answer", hit["first"], [warm["first"]], 1 / 1.6)
    yield Row(
        f"{title}, a direct hit, to the first answer", direct["first"], [warm["first"]], 1 / 1.6
    )
    yield Row(f"{title}, a later call", direct["steady"], [warm["steady"]], 1.05)
    without = "import graphkey; c = graphkey.Cache(); [c.remove(e.key) for e in c.entries() if 'trace of' in e.components]"
    searching = script("graphkey", *RUN, GRAPHKEY_DIRECT="1")
    searching.before = lambda: in_child(without)
    _, tracing = race(searching, script("without direct mode", *RUN), rounds=3, warm_up=0)
    yield Row(
        f"{title}, direct mode with no candidate, from the loaded model",
        searching["last"],
        [tracing["last"]],
        1.1,
    )
    later = script(
        "graphkey", *RUN, own="theirs-too", GRAPHKEY_DIR="later", GRAPHKEY_BUILD="background"
    )
    race(later, rounds=1, warm_up=0)
    wait_for_builds("later")
    yield Row(
        f"{title}, building later, from the loaded model", later["last"], [cold["last"]], 1 / 3
    )


def modules():
    os.environ.update(_inductor("theirs"))
    plain = "kept = torch.compile(module); kept(**inputs)"
    in_child(f"{_LOADED}{_OURS}\n{plain}")
    tuned = _LOADED + "fine_tune(module)"
    ours, warm = race(
        FirstCall("graphkey", tuned, _OURS + "; assert kept.cache_result.outcome == 'hit'"),
        FirstCall("Inductor's warm cache", tuned, plain),
        rounds=2,
        warm_up=0,
    )
    yield Row("`graphkey.torch.compile`, a hit with other weights, MiniLM", ours, [warm], 1 / 3)
