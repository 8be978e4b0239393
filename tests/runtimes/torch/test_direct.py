"""Direct mode, on programs that change between runs."""

import json
import random
import re
import shutil
import sys

import pytest

from tests.support import direct_programs
from tests.support.direct_programs import PROGRAMS
from tests.support.processes import ROOT, cli, cli_json, finish, outcomes, run_events, spawn

pytest.importorskip("torch")
TRACED_ALWAYS = {"address"}  # it returns an `id()`


@pytest.mark.slow
def test_no_change_to_a_program_is_missed_and_unchanged_ones_hit_directly(tmp_path):
    def run(folder, changed):
        direct_programs.write(tmp_path / folder, changed)
        process = spawn(direct_programs.__file__, tmp_path / folder, env={"GRAPHKEY_DIRECT": "1"})
        done = finish(process, timeout=900)
        assert done.returncode == 0, done.stderr
        seen = json.loads(done.stdout)
        assert [name for name, each in seen.items() if each["compiled"] != each["eager"]] == []
        return seen

    first, changed = run("first", ()), run("first", PROGRAMS)
    assert [name for name in PROGRAMS if first[name]["eager"] == changed[name]["eager"]] == [
        "address"
    ]
    assert "`k` (program_inlined_code.py:8) changed" in changed["inlined_code"]["reasons"][0]
    mixed = run("elsewhere", random.Random(0).sample(sorted(PROGRAMS), len(PROGRAMS) // 2))
    assert {name for name, each in mixed.items() if not each["direct"]} <= TRACED_ALWAYS


PROGRAM = """
import sys, torch
torch.manual_seed(int(sys.argv[1]))
class Block(torch.nn.Module):
    calls = 0
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
    def forward(self, x):
        self.calls += 1
        x = self.layer(x).tanh()
        torch._dynamo.graph_break()
        return x @ x.t()
block, x = Block(), torch.ones(3, 4)
with torch.no_grad():
    torch.testing.assert_close(torch.compile(block)(x), block(x))
print(block.calls, "torch._inductor.lowering" in sys.modules)
"""


@pytest.mark.slow
def test_candidates_travel_in_a_bundle_suit_other_weights_and_are_verified(tmp_path, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_VEC_ISA_OK")  # the other machine must not need to try its CPU
    (tmp_path / "model.py").write_text(PROGRAM)
    _, events = run_events(tmp_path, "model.py", 0, flags=["--direct"])
    assert outcomes(events) == ["miss", "miss"]
    cli_json("cache", "export", "-o", tmp_path / "b.tar", "--program", "model.py")
    (other := tmp_path / "other").mkdir()
    shutil.move(tmp_path / "model.py", other)
    bare = {"CXX": "absent", "TORCHINDUCTOR_CACHE_DIR": str(other / "own")}
    bare |= {"GRAPHKEY_DIR": str(other / "cache"), "GRAPHKEY_TRUST_UNSIGNED": "1"}
    cli_json("cache", "import", tmp_path / "b.tar", env=bare)
    printed, events = run_events(other, "model.py", 1, flags=["--direct", "--strict"], env=bare)
    assert (printed, [event["direct"] for event in events]) == ("2 False\n", [True, True])

    printed, events = run_events(
        other, "model.py", 1, flags=["--direct"], env={"GRAPHKEY_VERIFY": "1"}
    )
    assert (printed, outcomes(events)) == ("2 True\n", ["hit", "hit"])
    assert not any(event["direct"] for event in events)


@pytest.mark.slow
@pytest.mark.posix
def test_a_compiled_ddp_wrapper_hits_directly_though_it_calls_a_native_logger(tmp_path):
    code = """
import sys, torch
torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=0, world_size=1)
class Model(torch.nn.Linear):
    def forward(self, x): return x @ self.weight
model = torch.nn.parallel.DistributedDataParallel(Model(2, 2, bias=False))
torch.compile(model)(torch.ones(2, 2)).sum().backward()
print(model.module.weight.grad[0, 0].item())
torch.distributed.destroy_process_group()"""
    for start in "12":
        store, env = tmp_path / start, {"GLOO_SOCKET_IFNAME": "lo"}
        printed, events = run_events(tmp_path, "-c", code, store, flags=["--direct"], env=env)
    assert printed == "2.0\n"
    assert {(event["outcome"], event["direct"]) for event in events} == {("hit", True)}


SECRETIVE = """
import os, random, torch
from torch._dynamo import variables
user, table, x = os.environ["CUSTOMER"], {os.environ["COLUMN"]: 2}, torch.ones(2, 2)
def serve(x):
    y = x @ x if os.environ.get("API_TOKEN") else x
    return {name: y for name in table}, f"for {user.lower()}"
def gamble(x): return x @ x, random.uniform(0, 1)
def novel(x): return x @ x, range(3)
if os.environ.get("OTHERS"):
    torch.compile(gamble)(x)
    variables.RangeVariable.__name__ = "NovelVariable"
    torch.compile(novel)(x)
else:
    torch.compile(lambda x: x @ x if os.environ.get("API_TOKEN") else x)(x)
    print(*torch.compile(lambda x: {name: x @ x for name in table})(x), torch.compile(serve)(x)[1])
"""


@pytest.mark.slow
def test_no_text_that_a_program_reads_is_stored_and_what_is_not_known_is_traced(
    tmp_path, cache_dir
):
    (tmp_path / "app.py").write_text(SECRETIVE)
    env = {"CUSTOMER": "Zebedee", "COLUMN": "salaries", "API_TOKEN": "hunter2hunter2"}
    seen = [run_events(tmp_path, "app.py", flags=["--direct"], env=env) for _ in "12"]
    assert [printed for printed, _ in seen] == ["salaries for zebedee\n"] * 2
    assert [event["direct"] for event in seen[1][1]] == [True, True, False]
    stored = b"".join(path.read_bytes() for path in cache_dir.rglob("*") if path.is_file()).lower()
    assert [text for text in env.values() if text.lower().encode() in stored] == []

    command = "run", "--direct", "--strict", "--", sys.executable, "app.py"
    done = cli(*command, cwd=tmp_path, env=env | {"OTHERS": "1"})
    assert done.returncode == 1
    assert re.search(r"traced: gamble, at `gamble` \(app.py:8\): .*[Rr]andom", done.stderr)
    assert re.search(r"traced: novel, .*NovelVariable\), which is not covered", done.stderr)


@pytest.mark.real_models
def test_a_slice_of_the_zoo_starts_without_a_trace():
    pytest.importorskip("transformers")
    names = ("compiled_optimizer",)
    done = finish(spawn("-m", "benchmarks.zoo", *names, cwd=ROOT), timeout=1200)
    assert done.stdout.splitlines()[:-1] == [f"{name}: direct" for name in names], done.stderr


LLAMA = """
import torch
from benchmarks.zoo.architectures import tiny, tokens
torch.manual_seed(0)
model = tiny("llama", "AutoModelForCausalLM")
with torch.no_grad():
    given, compiled = tokens(), torch.compile(model, fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(**given).logits, model(**given).logits)
"""


@pytest.mark.slow
@pytest.mark.real_models
def test_a_llama_that_was_recorded_and_warmed_starts_directly_with_no_compiler(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "service.py").write_text(LLAMA)
    here = {"PYTHONPATH": str(ROOT)}
    run_events(tmp_path, "service.py", flags=["--direct", "--record", "warm.toml"], env=here)
    image = here | {"GRAPHKEY_DIR": str(tmp_path / "image")}
    results = cli_json("warm", tmp_path / "warm.toml", env=image)["results"]
    assert [result["status"] for result in results] == ["built"] * 2
    bare = image | {"CXX": "absent", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "own")}
    _, events = run_events(tmp_path, "service.py", flags=["--direct", "--strict"], env=bare)
    assert [(e["model"], e["direct"]) for e in events] == [("the graph of LlamaForCausalLM", True)]


EVERYDAY = """
import collections, enum, io, sys, attrs, pydantic, torch
from absl import flags
def times(x, k): return torch.addmm(x, x, x, beta=0, alpha=k)
K = int(sys.argv[1])
class Inner(pydantic.BaseModel): k: int = K
class Outer(pydantic.BaseModel): inner: Inner = Inner()
@attrs.frozen
class Frozen: k: int
Kind, Pair = enum.Enum("Kind", "A B"), collections.namedtuple("Pair", "a b")
config, frozen, table = Outer(), Frozen(K), {Kind.A: K, Kind.B: 9}
optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], K)
flags.DEFINE_integer("k", K, ""), flags.FLAGS(["program"])
class Model(torch.nn.Module):
    def forward(self, x): return times(x, K)
    if "more" in sys.argv:
        def summary(self): return "nothing calls it"
class Stream(io.TextIOBase):
    def isatty(self): return False
    def write(self, text): return sys.__stdout__.write(text)
sys.stdout = Stream()
def nested(x): return times(x, config.inner.k)
def of_attrs(x): return times(x, frozen.k)
def by_an_enum(x): return times(x, table[Kind.A])
def named(x): return Pair(times(x, K), x)
def rate(x): return times(x, optimizer.param_groups[0]["lr"])
def flagged(x): return times(x, flags.FLAGS.k)
for f in (nested, of_attrs, by_an_enum, named, rate, flagged, Model()):
    result = torch.compile(f)(torch.ones(2, 2))
    print(int((result.a if f is named else result)[0, 0]), end="")
"""


@pytest.mark.slow
def test_everyday_configurations_start_directly_and_follow_a_change(tmp_path):
    pytest.importorskip("absl")
    (tmp_path / "app.py").write_text(EVERYDAY)
    given = [2], [2, "more"], [3]
    _, again, changed = (
        run_events(tmp_path, "app.py", *each, flags=["--direct"]) for each in given
    )
    assert [event["reason"] for event in again[1] if not event["direct"]] == []
    assert (again[0], changed[0]) == ("4" * 7, "6" * 7)


EFFECTS = """
import sys, types, torch
def times(x, k): return torch.addmm(x, x, x, beta=0, alpha=k)
config, calls, scale = types.SimpleNamespace(fast=sys.argv[1] == "fast"), [], [2]
@torch.compiler.assume_constant_result
def factor():
    calls.append(1)
    return int(sys.argv[2])
def f(x):
    if config.fast:
        import patch
        return times(x, patch.K * factor())
    return times(x, 2)
print(int(torch.compile(f)(torch.ones(2, 2))[0, 0]), "patch" in sys.modules, len(calls))
"""


@pytest.mark.slow
def test_a_check_imports_and_calls_only_what_the_trace_would_and_once(tmp_path):
    (tmp_path / "app.py").write_text(EFFECTS)
    (tmp_path / "patch.py").write_text("print('imported', end=' ')\nK = 5")

    def started(*given):
        printed, [event] = run_events(tmp_path, "app.py", *given, flags=["--direct"])
        return printed.strip(), event["direct"]

    assert started("fast", 1) == ("imported 10 True 1", False)
    assert started("slow", 1) == ("4 False 0", False)
    assert started("fast", 1) == ("imported 10 True 1", True)
    assert started("fast", 3) == ("imported 30 True 1", False)


TRAINING = """
import torch
from torch import nn
class Model(nn.Module):
    %s
    def __init__(self): super().__init__(); self.layer = nn.Linear(4, 4)
    def forward(self, x, targets):
        %s
        return torch.addmm(targets, self.layer(x), self.layer.weight).%s(self.layer.weight)
model = torch.compile(Model())
for rows in (2, 3): model(torch.ones(rows, 4), torch.ones(rows, 4)).backward(torch.ones(rows, 4))
with torch.no_grad(): model(torch.ones(2, 4), torch.ones(2, 4))
"""


@pytest.mark.slow
def test_a_reason_names_what_was_edited(tmp_path):
    def reasons(*parts):
        (tmp_path / "app.py").write_text(TRAINING % parts)
        return [event["reason"] for event in run_events(tmp_path, "app.py", flags=["--direct"])[1]]

    reasons("", "", "mm")
    edited = (
        "the function was traced to other operators than before; traced, because `Model.forward`"
    )
    assert [each[: len(edited)] for each in reasons("", "", "matmul")] == [edited] * 3
    assert all("`Model.forward`" in each for each in reasons("", "'A docstring.'", "matmul"))
    assert all("without tracing" in each for each in reasons("'Of the class.'", "", "matmul"))
