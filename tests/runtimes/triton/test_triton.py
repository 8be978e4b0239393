"""Triton's real compiler and autotuner, for a named card, beside the plain ones."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT, cli, cli_json, finish, outcomes, run_events, spawn

pytest.importorskip("triton")
HEAD = """
import json, re, triton, triton.language as tl
from tests.support.stand_in_gpu import Tensor, launched
def code(kernel):
    "Its instructions, without what only says where they came from."
    lines = kernel.asm["ptx"].partition(".file")[0].splitlines()
    return [line.split() for line in lines if not re.match(r"\\s*(//|\\.loc|$)", line)]
"""
FILES = {
    "sizes.py": """
import collections, triton, triton.language as tl
K = tl.constexpr(101)
PAIR = collections.namedtuple("Pair", "a b")(1, 102)
TABLE = {"step": 103}
class Limits:
    most = tl.constexpr(104)
@triton.constexpr_function
def step(): return TABLE["step"] + 105
@triton.jit
def shifted(x): return x + 106 * K
""",
    "kernel.py": HEAD
    + """
import sizes
from sizes import shifted
DEFAULT, SHADOWED = 107, tl.constexpr(108)
x = object()
@triton.jit
def scaled(x, by: tl.constexpr = DEFAULT): return x * by
def make(closed):
    @triton.jit
    def kernel(out, given: tl.constexpr, function: tl.constexpr):
        SHADOWED = SHADOWED + 109
        x = tl.load(out) * sizes.K + sizes.PAIR.b
        x = shifted(x * sizes.step()) * sizes.Limits.most
        tl.store(out, function(scaled(x) + SHADOWED) * closed + given)
    return kernel
@triton.jit
def passed(x): return x - 110
print(json.dumps(code(make(tl.constexpr(111))[(1,)](Tensor(), 112, passed))))
""",
}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")


def write(folder, old="", new=""):
    folder.mkdir(exist_ok=True)
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new))
    return folder


def plain(folder, *arguments, **env):
    done = finish(spawn(*arguments, cwd=folder, env={"TRITON_ALWAYS_COMPILE": "1"} | env))
    assert done.returncode == 0, done.stderr
    return done.stdout


EACH_NUMBER = """
import contextlib, importlib, io, json, linecache, pathlib, sys, graphkey, triton
graphkey.subscribe((events := []).append)
def started():
    [sys.modules.pop(name, None) for name in ("sizes", "kernel")], linecache.clearcache()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        importlib.import_module("kernel")
    return printed.getvalue()
first, seen = started(), {}
for number in map(str, range(101, 113)):
    [(path, text)] = [(p, t) for p in pathlib.Path().glob("*.py") if number in (t := p.read_text())]
    path.write_text(text.replace(number, "77"))
    ours, outcome = started(), events[-1].outcome
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        seen[number] = [outcome, ours != first, ours == started()]
    path.write_text(text)
print(json.dumps([seen, started() == first, events[-1].outcome]))
"""


def test_a_change_to_any_number_that_a_kernel_reaches_gives_the_code_of_a_fresh_compile(tmp_path):
    printed, _ = run_events(write(tmp_path / "program"), "-c", EACH_NUMBER)
    assert json.loads(printed) == [
        {str(n): ["miss", True, True] for n in range(101, 113)},
        True,
        "hit",
    ]


def test_tritons_own_stale_folder_fills_no_entry(tmp_path):
    old = plain(write(tmp_path / "program"), "kernel.py")
    folder = write(tmp_path / "program", "constexpr(104)", "constexpr(999)")
    assert plain(folder, "kernel.py", TRITON_ALWAYS_COMPILE="0") == old
    assert run_events(folder, "kernel.py")[0] == plain(folder, "kernel.py") != old


HELPER = """
import os, sys
from triton.backends.nvidia.driver import CudaUtils
sys.setdlopenflags(os.RTLD_LAZY)
print(CudaUtils().load_binary.__name__)
"""
NO_PROGRAMS = """
import sys
def refuse(event, arguments):
    assert event != "subprocess.Popen" or arguments[1][0] == "file", arguments
sys.addaudithook(refuse)
"""


@pytest.mark.posix
def test_a_moved_program_hits_on_a_new_machine_and_runs_no_compiler(tmp_path, cache_dir):
    empty = ["gcc", "-shared", "-x", "c", os.devnull, "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(empty, check=True)
    shared = dict.fromkeys(("TRITON_LIBCUDA_PATH", "LD_LIBRARY_PATH"), str(tmp_path))
    code = f"{HELPER}\nimport kernel"
    expected = plain(first := write(tmp_path / "first"), "-c", code, **shared)
    missed, misses = run_events(first, "-c", code, flags=["--record", "models.toml"], env=shared)
    here = [
        str(each).encode() for each in (tmp_path.parent, ROOT, "site-packages", "include/python")
    ]
    files = list(cache_dir.glob("*/entries/*/artifact/*"))
    assert [(path.name, text) for path in files for text in here if text in path.read_bytes()] == []

    new = {
        "GRAPHKEY_DIR": str(tmp_path / "new"),
        "TRITON_CACHE_DIR": str(tmp_path / "own"),
        "PATH": "",
    }
    assert cli("warm", first / "models.toml", env=new).returncode == 0
    moved = write(tmp_path / "moved")
    hit, hits = run_events(moved, "-c", NO_PROGRAMS + code, flags=["--strict"], env=shared | new)
    assert expected == missed == hit
    assert (outcomes(misses), outcomes(hits)) == (["miss"] * 2, ["hit"] * 2)
    assert {each["backend"] for each in hits} == {"triton"}


SETTINGS = """
import os, graphkey
from triton import knobs
graphkey.subscribe((events := []).append)
@triton.jit
def kernel(out): tl.store(out, tl.load(out) * 3 + 1)
def started(**options):
    kernel.device_caches.clear()
    kernel[(1,)](Tensor(), **options)
    return events[-1].outcome
seen = [started(), started(), started(num_warps=8), started(ptx_options="-O1")]
knobs.propagate_env = False
for group, name, value in [("nvidia", "disable_ptxas_opt", True), ("nvidia", "ptxas_options", "-O2"),
        ("compilation", "disable_line_info", True), ("language", "fp32_default", "ieee"), ("compilation", "dump_ir", True)]:
    with getattr(knobs, group).scope():
        setattr(getattr(knobs, group), name, value)
        seen.append(started())
for name, value in [("ARCHITECTURE", "80"), ("DISABLE_LLVM_OPT", "1"), ("TRITON_PRINT_AUTOTUNING", "1")]:
    os.environ[name] = value
    seen.append(started())
store = tl.store
tl.store = tl.core.builtin(lambda pointer, value, _semantic=None: store(pointer, 0.0, _semantic=_semantic))
print(*seen, started())
"""


def test_options_knobs_the_card_and_a_replaced_operation_are_keyed(tmp_path):
    (tmp_path / "settings.py").write_text(HEAD + SETTINGS)
    printed, _ = run_events(
        tmp_path, "settings.py", env={"TRITON_DUMP_DIR": str(tmp_path / "dump")}
    )
    assert printed.split() == [
        "miss",
        "hit",
        *["miss"] * 6,
        "bypass",
        "miss",
        "miss",
        "hit",
        "miss",
    ]


TUNED = """
import os, sys
timed = []
def timer(launch, quantiles):
    launch()
    timed.append(block := launched[-1].constants[(2,)])
    return [abs(block - int(os.environ["BEST"])) + 1.0] * 3
@triton.autotune([triton.Config({"BLOCK": n}) for n in (16, 32, 64)], key=[], reset_to_zero=["out"], do_bench=timer)
@triton.jit
def kernel(out, size, BLOCK: tl.constexpr):
    if size.dtype == tl.int64:
        tl.static_assert(BLOCK != 32)
    tl.store(out + tl.arange(0, BLOCK), 1.0)
kernel[(1,)](out := Tensor(), int(sys.argv[1]))
print(kernel.best_config.kwargs["BLOCK"], len(timed), out.zeroed > 0)
"""


def test_a_tuning_lasts_for_one_model_of_card(tmp_path):
    (tmp_path / "tuned.py").write_text(HEAD + TUNED)

    def started(size=5, **env):
        printed, events = run_events(tmp_path, "tuned.py", size, env=env)
        return *printed.split(), *outcomes(events)

    assert started(BEST="32") == ("32", "3", "True", "miss")
    assert started(BEST="64") == ("32", "0", "True", "hit")
    assert started(BEST="64", MULTIPROCESSORS="114") == ("64", "3", "True", "miss")
    # The stored choice does not compile for this size, so the next fastest is taken.
    assert started(2**40, BEST="32") == ("16", "0", "True", "miss")


def test_a_kernel_that_does_not_compile_raises_tritons_own_error(tmp_path):
    folder = write(tmp_path / "program", "x - 110", "x.no_such_thing")
    ours = cli("run", "--", sys.executable, "kernel.py", cwd=folder).stderr
    theirs = finish(spawn("kernel.py", cwd=folder)).stderr
    assert "CompilationError" in ours
    assert ours.splitlines()[-8:] == theirs.splitlines()[-8:]


def test_the_selftest_compiles_for_a_named_card_where_there_is_none():
    checks = cli_json("selftest", "--backend", "triton")["checks"]
    assert checks
    assert all(check["passed"] for check in checks)


@pytest.mark.parametrize("reads_a_file", [False, True])
def test_a_bypass_gets_nothing_stale_from_tritons_folder(reads_a_file, tmp_path):
    step = "int(open('step').read())" if reads_a_file else "105"
    env, seen = {} if reads_a_file else {"GRAPHKEY_DISABLE": "1"}, []
    for value in ("1", "1", "2"):
        folder = write(tmp_path / "program", 'TABLE["step"] + 105', step)
        (folder / "step").write_text(value)
        with open(folder / "sizes.py", "a") as file:
            file.write("Limits.most = tl.constexpr(int(open('step').read()))")
        listener = "import triton; triton.knobs.compilation.listener = lambda cache_hit, **_: print(cache_hit)"
        printed, events = run_events(folder, "-c", f"{listener}; import kernel", env=env)
        was_kept, code = printed.split("\n", 1)
        assert (code, outcomes(events)) == (plain(folder, "kernel.py"), ["bypass"])
        seen.append(was_kept)
    assert seen == ["False", str(not reads_a_file), "False"]


CHANGED = {
    "its name in the code": """
@triton.jit(repr=lambda _: "name_NUMBER")
def kernel(out): tl.store(out, 1.0)""",
    "a frozen dataclass as a constant": """
import dataclasses
@dataclasses.dataclass(frozen=True)
class Sizes: step: int
SIZES = tl.constexpr(Sizes(NUMBER))
@triton.jit
def kernel(out): tl.store(out, SIZES.step)""",
    "a function in Triton's own module": """
@triton.jit
def added(a, b): return a + b + NUMBER
tl.standard._sum_combine = added
@triton.jit
def kernel(out): tl.store(out, tl.sum(tl.load(out + tl.arange(0, 64))))""",
}


@pytest.mark.parametrize("what", CHANGED)
def test_what_lies_outside_a_kernels_source_counts(what, tmp_path):
    if "dataclass" in what and pytest.importorskip("triton").__version__[:4] in ("3.6.", "3.7."):
        pytest.skip("this Triton cannot read an attribute of a constant")
    seen = []
    for number in ("31", "47"):
        source = HEAD + CHANGED[what].replace("NUMBER", number)
        (tmp_path / "program.py").write_text(f"{source}\nprint(code(kernel[(1,)](Tensor())))")
        seen.append(run_events(tmp_path, "program.py")[0])
    assert seen[0] != seen[1] == plain(tmp_path, "program.py")


HOOKED = """
def shape(arguments): arguments["out"].dtype = "float16"
@triton.autotune([triton.Config({"BLOCK": n}, pre_hook=shape) for n in (16, 32)], key=[], do_bench=lambda launch, quantiles: launch() or [1.0] * 3)
@triton.jit
def kernel(out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), tl.load(out).to(tl.int16, bitcast=True))
kernel[(1,)](Tensor())
"""


def test_a_tuning_whose_hook_gives_an_argument_its_type_hits(tmp_path):
    (tmp_path / "tuned.py").write_text(HEAD + HOOKED)
    assert [outcomes(run_events(tmp_path, "tuned.py")[1]) for _ in "12"] == [["miss"], ["hit"]]
