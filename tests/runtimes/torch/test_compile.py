"""`torch.compile` under `graphkey run`, beside the plain one."""

import json
import shutil
import sys

import pytest

from tests.support.models import save_scaler
from tests.support.processes import ROOT, cli, cli_json, finish, outcomes, run_events, spawn

pytest.importorskip("torch")
PROGRAMS = ROOT / "tests" / "support" / "compiled_programs.py"


def new_machine(tmp_path, name="new"):
    """It has no compiler, and nothing of Inductor's."""
    folders = {"GRAPHKEY_DIR": tmp_path / name, "TORCHINDUCTOR_CACHE_DIR": tmp_path / f"{name}-own"}
    return {n: str(path) for n, path in folders.items()} | {"CXX": "absent", "PATH": ""}


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKEY_REMOTE", (tmp_path / "remote").as_uri())
    monkeypatch.setenv("GRAPHKEY_TRUST_UNSIGNED", "1")


@pytest.mark.posix
@pytest.mark.slow
def test_programs_cannot_tell_a_miss_or_a_hit_on_a_new_machine_from_plain(
    tmp_path, remote, cache_dir
):
    plain = finish(spawn(PROGRAMS), timeout=900)
    assert plain.returncode == 0, plain.stderr
    missed, misses = run_events(tmp_path, PROGRAMS, flags=["--wait"])
    hit, hits = run_events(tmp_path, PROGRAMS, env=new_machine(tmp_path))
    assert json.loads(plain.stdout) == json.loads(missed) == json.loads(hit)
    assert (misses[0]["outcome"], "bypass" in outcomes(misses)) == ("miss", False)
    assert {(event["outcome"], event["backend"]) for event in hits} == {("hit", "inductor")}
    here = [str(tmp_path.parent).encode(), str(ROOT).encode()]
    files = list(cache_dir.glob("*/entries/*/artifact/*"))
    assert files
    assert [path for path in files if any(text in path.read_bytes() for text in here)] == []


EXTENDED = """
import json, sys, torch, graphkey
from torch._inductor import config, lowering, pattern_matcher as patterns
from torch._inductor.codegen import common
from torch._inductor.custom_graph_pass import CustomGraphModulePass
from torch._inductor.fx_passes import post_grad
aten, K, x = torch.ops.aten, int(sys.argv[1]), torch.ones(2, 2)
graphkey.subscribe((events := []).append)
def said(function, given=x):
    torch._dynamo.reset()
    return torch.compile(function)(given)[0, 0].item(), events[-1].outcome
def scaled(graph):
    for node in graph.find_nodes(op="call_function", target=aten.addmm.default):
        node.kwargs = {"alpha": K, "beta": 0}
seen = {}

library = torch.library.Library("extended", "FRAGMENT")
library.define("f(Tensor x) -> Tensor")
library.impl("f", lambda x: torch.addmm(x, x, x, alpha=K, beta=0), "CompositeImplicitAutograd")
seen["decomposition"] = said(lambda x: torch.ops.extended.f(x))

class Pass(CustomGraphModulePass):
    def __call__(self, module): scaled(module.graph)
    def uuid(self): return K
common.init_backend_registration()
common.custom_backend_passes["cpu"] = Pass()
seen["backend pass"] = said(lambda x: torch.addmm(x, x, x))
common.custom_backend_passes["cpu"] = None

exec(f"def added(match, a, b): match.replace_by_example(lambda a, b: torch.addmm(a, a, b, alpha={K}, beta=0), [a, b])")
matched = patterns.CallFunction(aten.mm.default, patterns.Arg(), patterns.Arg())
patterns.register_graph_pattern(matched, pass_dict=post_grad.pass_patterns[0])(added)
seen["pattern"] = said(lambda x: x @ x)
print(json.dumps(seen))
"""


@pytest.mark.slow
def test_a_programs_own_decompositions_passes_and_patterns_are_never_stale(tmp_path):
    (tmp_path / "extended.py").write_text(EXTENDED)
    for factor, outcome in ((2, "miss"), (3, "miss"), (2, "hit")):
        seen = json.loads(run_events(tmp_path, "extended.py", factor)[0])
        assert seen == dict.fromkeys(seen, [2 * factor, outcome])  # noqa: RUF024


def test_the_backend_explains_a_miss_and_honours_pytorchs_switches(tmp_path):
    code = """
import dataclasses, torch, graphkey
def start(x):
    torch._dynamo.reset()
    assert torch.equal(torch.compile(product, backend="graphkey")(x), x @ x)
def product(x): return x @ x
x = torch.ones(8, 8)
start(x), start(x * 2), start(x.double())
with torch.compiler.config.patch(cache_key_tag="next"): start(x)
with torch.compiler.config.patch(force_disable_caches=True): start(x)
with torch._dynamo.config.patch(enable_aot_compile=True):
    whole = torch.compile(product, fullgraph=True)
    assert torch.equal(whole.aot_compile(((x,), {}))(x), x @ x)
"""
    _, events = run_events(tmp_path, "-c", code, env={"GRAPHKEY_VERIFY": "1"})
    assert outcomes(events)[:5] == ["miss", "hit", "miss", "miss", "bypass"]
    assert "input 0 changed from float32 to float64" in events[2]["reason"]
    assert "force_disable_caches" in events[4]["reason"]


@pytest.mark.slow
def test_a_graph_that_a_process_needs_twice_saves_its_compile_once(tmp_path):
    code = """
import torch
for _ in range(2):
    torch._dynamo.reset()
    torch.compile(lambda x: x.sin())(torch.ones(2))"""
    saved = [[e["seconds_saved"] > 0 for e in run_events(tmp_path, "-c", code)[1]] for _ in "12"]
    assert saved == [[False, False], [True, False]]


def test_dynamo_traces_nothing_of_graphkeys_when_a_compiled_function_imports(tmp_path):
    code = """
import importlib, torch
@torch.compile(backend="eager")
def late(x):
    importlib.import_module("torch.ao.ns")
    return x + 1
late(torch.ones(2))
print([each.co_name for each in torch._dynamo.utils.get_compilation_metrics()])"""
    assert run_events(tmp_path, "-c", code)[0] == finish(spawn("-c", code)).stdout


RANKS = """
import os, sys, torch, torch.distributed as dist
from torch.distributed import _functional_collectives as collectives
rank = int(sys.argv[1])
dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
x = torch.full((2, 2), rank + 1.0)
total = torch.compile(lambda x: collectives.all_reduce(x @ x, "sum", dist.group.WORLD))(x)
torch.manual_seed(0)
class Model(torch.nn.Linear):
    def forward(self, x): return x @ self.weight
model = torch.nn.parallel.DistributedDataParallel(Model(2, 2, bias=False))
torch.compile(model)(x).sum().backward()
print(total[0, 0].item(), model.module.weight.grad[0, 0].item())
dist.destroy_process_group()
"""


def _with_its_part(event):
    return "backward" if "backward" in event["reason"] else event["outcome"]


@pytest.mark.slow
@pytest.mark.posix
def test_two_ranks_compile_each_graph_once_and_agree_when_only_one_is_warm(tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)

    def both(name, *settings):
        ranks = [
            spawn(
                "-m", "graphkey", "run", "--report", tmp_path / f"{name}-{rank}", "--", sys.executable,
                tmp_path / "ranks.py", rank, tmp_path / name, env=env | {"GLOO_SOCKET_IFNAME": "lo"},
            )
            for rank, env in enumerate(settings)
        ]  # fmt: skip
        done = [finish(rank) for rank in ranks]
        assert [each.stdout for each in done] == ["10.0 3.0\n"] * 2, done[0].stderr + done[1].stderr
        lines = [(tmp_path / f"{name}-{rank}").read_text().splitlines() for rank in (0, 1)]
        events = [[*map(json.loads, each)] for each in lines]
        return [[_with_its_part(event) for event in each] for each in events]

    first, second = both("cold", {}, {})
    # Either rank may come to the backward graph first. Only the one that hit has an event for that.
    assert sorted(first + second) in (
        ["hit", "hit", "miss", "miss"],
        ["backward", "hit", "hit", "miss", "miss"],
    )
    assert both("half", {}, {"GRAPHKEY_DIR": str(tmp_path / "empty")}) == [
        ["hit"] * 2,
        ["miss"] * 2,
    ]


SERVICE = """
import onnxruntime, numpy, torch
session = onnxruntime.InferenceSession(open("model.onnx", "rb").read())
torch.manual_seed(0)
layer = torch.nn.Sequential(torch.nn.Linear(512, 4), torch.nn.Tanh())
with torch.no_grad():
    x = torch.from_numpy(session.run(None, {"x": numpy.ones((1, 512), "f")})[0])
    torch.testing.assert_close(torch.compile(layer)(x), layer(x))
"""


@pytest.mark.slow
def test_a_service_is_recorded_on_one_machine_warmed_on_a_second_and_hits_on_a_third(tmp_path):
    pytest.importorskip("onnxruntime")
    (first := tmp_path / "first").mkdir()
    save_scaler(first)
    (first / "service.py").write_text(SERVICE)
    (first / "out").mkdir()
    run_events(first, "service.py", flags=["--record", "out/warm.toml"])
    shutil.move(first / "out", tmp_path / "moved")
    assert max(path.stat().st_size for path in (tmp_path / "moved").rglob("*")) < 100_000
    shared = {"GRAPHKEY_REMOTE": (tmp_path / "remote").as_uri(), "GRAPHKEY_TRUST_UNSIGNED": "1"}
    second = shared | {"GRAPHKEY_DIR": str(tmp_path / "second")}
    results = cli_json("warm", tmp_path / "moved" / "warm.toml", env=second)["results"]
    assert [result["status"] for result in results] == ["built"] * 2
    _, events = run_events(
        first, "service.py", flags=["--strict"], env=shared | new_machine(tmp_path)
    )
    assert [(each["backend"], each["tier"]) for each in events] == [
        ("onnxruntime", "remote"),
        ("inductor", "remote"),
    ]


@pytest.mark.slow
@pytest.mark.posix
def test_a_graph_that_is_built_later_runs_eagerly_and_changes_over_between_steps(tmp_path):
    code = """
import subprocess, sys, torch
w = torch.ones(2, 2, requires_grad=True)
step = torch.compile(lambda x: x @ w)
for n in range(3):
    y = step(torch.ones(2, 2))
    if n == 0:
        subprocess.run([sys.executable, "-m", "graphkey", "cache", "wait"], check=True, stdout=subprocess.DEVNULL)
    y.sum().backward()
    print(type(y.grad_fn).__name__, w.grad[0, 0].item())
"""
    printed, events = run_events(tmp_path, "-c", code, env={"GRAPHKEY_BUILD": "background"})
    assert outcomes(events) == ["pending", "hit"]
    assert printed.split() == ["MmBackward0", "2.0", "MmBackward0", "4.0", "CompiledFunctionBackward", "6.0"]  # fmt: skip


@pytest.mark.slow
def test_a_torch_that_is_not_supported_runs_as_if_graphkey_were_absent(tmp_path, cache_dir):
    code = """
import torch, graphkey
torch.__version__ = type(torch.__version__)("2.7.1")
graphkey.install()
print(torch.compile(lambda x: x @ x)(torch.ones(2, 2))[0, 0].item())"""
    done = finish(spawn("-c", code))
    assert (done.stdout, cache_dir.exists()) == ("2.0\n", False)
    [said] = (line for line in done.stderr.splitlines() if "graphkey" in line)
    assert said.endswith("graphkey supports torch 2.11 to 2.16, and this is 2.7.1")


@pytest.mark.slow
@pytest.mark.real_models
def test_a_fine_tune_resumes_on_a_new_machine_with_every_graph_a_direct_hit(
    tmp_path, remote, monkeypatch
):
    pytest.importorskip("transformers")
    monkeypatch.delenv("TORCHINDUCTOR_VEC_ISA_OK")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # threads add up a gradient in any order
    program = ROOT / "benchmarks" / "programs" / "fine_tuning.py"
    first, _ = run_events(tmp_path, program, flags=["--direct", "--wait"])
    again, events = run_events(tmp_path, program, flags=["--direct"], env=new_machine(tmp_path))
    assert json.loads(first)["answer"] == json.loads(again)["answer"]
    assert {(event["outcome"], event["direct"]) for event in events} == {("hit", True)}
    assert cli("cache", "verify").returncode == 0


def test_a_program_that_never_compiles_does_not_import_dynamo(tmp_path):
    code = "import sys, torch; print('torch._dynamo' in sys.modules)"
    assert run_events(tmp_path, "-c", code) == ("False\n", [])
