"""PyTorch: from a loaded module, or a `.pt2` file, to the first answer of a new process."""

import os
import subprocess
import sys

from benchmarks.harness import Call, FirstCall, Row, in_child, race
from benchmarks.setting import s3_environment, settled

MODELS = ("MiniLM", "ResNet-50", "distilgpt2")
_LOADED = """
import os, shutil, torch
from tests.support.torch_models import fine_tune, real_module
module, inputs = real_module({name!r})
saved = {name!r} + ".pt2"
torch.set_grad_enabled(False)
"""
_TUNED = "fine_tune(module)\n"
_COMPILE = "kept = torch.compile(module{}); kept(**inputs)"
_OURS = "import graphkey.torch; kept = graphkey.torch.compile(module, (), inputs); kept(**inputs)"
_HIT = "; assert kept.cache_result.outcome == 'hit'"
_AOTI = "kept = torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package({})); kept(**inputs)"
_FROM_FILE = (
    "import graphkey; result = graphkey.Cache().compile(saved, 'inductor'); result.load()(**inputs)"
)


def _emptying(variable):
    return f"shutil.rmtree(os.environ[{variable!r}], ignore_errors=True)"


def pytorch():
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("inductor")
    subprocess.run(
        [sys.executable, "-m", "graphkey", "keygen", "--json"], stdout=subprocess.DEVNULL
    )
    with s3_environment() as aws:
        remote = aws | {"GRAPHKEY_REMOTE": "s3://models/torch", "GRAPHKEY_REMOTE_TIMEOUT": "20"}
        for measure in (_hits, _compiles):
            for name in os.environ.get("BENCHMARK_MODELS", " ".join(MODELS)).split():
                yield from measure(name, _LOADED.format(name=name), remote)


def _hits(name, loaded, remote):
    dynamo, tuned = _COMPILE.format(", backend='graphkey'"), loaded + _TUNED
    writer = f"import os; os.environ.update({remote!r}, GRAPHKEY_SIGNING_KEY='graphkey.key')"
    saving = "torch.export.save(torch.export.export(module, (), inputs), saved)"
    for code in (_OURS, dynamo, _COMPILE.format(""), _TUNED + saving):
        in_child(f"{writer}\n{loaded}{code}")
    settled(f"{name}.pt2")

    ours, through_dynamo, warm = race(
        FirstCall("graphkey", tuned, _OURS + _HIT),
        FirstCall("graphkey", tuned, dynamo),
        FirstCall("Inductor's warm cache", tuned, _COMPILE.format("")),
        rounds=3,
        warm_up=0,
    )
    yield Row(f"`graphkey.torch.compile`, a hit with other weights, {name}", ours, [warm], 1 / 3)
    yield Row(
        f"the Dynamo backend, a hit with other weights, {name}", through_dynamo, [warm], 1 / 1.6
    )

    runs = [
        Call(title, f"{loaded}{code}\nfast = kept", "for _ in range(5): fast(**inputs)", "import time; time.sleep(0.1)")
        for title, code in (("graphkey", _OURS), ("graphkey", dynamo), ("`torch.compile`", _COMPILE.format("")))
    ]  # fmt: skip
    race(*runs, rounds=11, warm_up=1)
    yield Row(f"five runs, `graphkey.torch.compile`, {name}", runs[0], runs[2:], 1.05)
    yield Row(f"five runs, the Dynamo backend, {name}", runs[1], runs[2:], 1.05)


def _compiles(name, loaded, remote):
    tuned = loaded + _TUNED
    new_machine = remote | {"GRAPHKEY_DIR": "new", "GRAPHKEY_TRUSTED_KEYS": "graphkey.pub"}
    cold_folder = {"TORCHINDUCTOR_CACHE_DIR": os.path.abspath("cold-inductor")}
    fetched, cold, from_file, compiled_file, miss, alone = race(
        FirstCall("graphkey", tuned, _OURS + _HIT, _emptying("GRAPHKEY_DIR"), env=new_machine),
        FirstCall("cold `torch.compile`", tuned, _COMPILE.format(""), _emptying("TORCHINDUCTOR_CACHE_DIR"), env=cold_folder),
        FirstCall("graphkey", loaded, _FROM_FILE + "; assert result.outcome == 'hit'"),
        FirstCall("load and compile it", loaded, _AOTI.format("torch.export.load(saved)")),
        FirstCall("graphkey", loaded, _OURS, _emptying("GRAPHKEY_DIR"), env={"GRAPHKEY_DIR": "cold"}),
        FirstCall("AOTInductor alone", loaded, _AOTI.format("torch.export.export(module, (), inputs)")),
        rounds=2,
        warm_up=0,
    )  # fmt: skip
    yield Row(f"a `.pt2`, a hit, {name}", from_file, [compiled_file], 1 / 50)
    yield Row(f"a new machine, through the signed remote, {name}", fetched, [cold], 1 / 8)
    yield Row(f"a PyTorch miss, {name}", miss, [alone], 1.15)
