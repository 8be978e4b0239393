"""Numba under `graphkey run`, beside the plain one."""

import json
import shutil
import sys

import pytest

from tests.support.processes import ROOT, cli, cli_json, finish, outcomes, run_events, spawn

pytest.importorskip("numba")


def plain(folder, *arguments):
    done = finish(spawn(*arguments, cwd=folder))
    assert done.returncode == 0, done.stderr
    return done.stdout


# Each start is a fork from before the program was imported. The fresh one has no cache at all.
ORACLE = """
import json, os, pathlib, re, sys, numba
sys.dont_write_bytecode = True
numba.njit(lambda: 0)(), numba.vectorize(["f8(f8)"])(lambda x: x)
def started(fresh=False):
    reading, writing = os.pipe()
    if not os.fork():
        import graphkey
        graphkey.subscribe((events := []).append)
        numba.config.CACHE_DIR = os.urandom(8).hex() if fresh else "own"
        fresh or graphkey.install()
        import program
        os.write(writing, json.dumps([program.answers(), sorted({e.outcome for e in events})]).encode())
        os._exit(0)
    os.close(writing), os.wait()
    return json.loads(os.read(reading, 9999))
first, seen = started()[0], {}
for path in sorted(pathlib.Path().glob("*.py")):
    for number in re.findall(r"\\b1[01]\\d\\b", (text := path.read_text()).partition("import")[2]):
        path.write_text(text.replace(number, "777"))
        ours, kinds = started()
        seen[number] = [ours != first, "bypass" in kinds, sys.argv[1] == "quick" or ours == started(fresh=True)[0]]
        path.write_text(text)
print(json.dumps([seen, started() == [first, ["hit"]], started(fresh=True)[0] == first]))
"""


@pytest.mark.posix
@pytest.mark.parametrize("depth", ["quick", pytest.param("whole", marks=pytest.mark.slow)])
def test_a_change_to_any_number_that_a_function_reaches_shows(depth, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "support" / "numba_programs", tmp_path / "program")
    expected = {str(number): [True, False, True] for number in range(101, 119)}
    assert json.loads(plain(folder, "-c", ORACLE, depth)) == [expected, True, True]


EVERY_KIND = """
import collections, os, traceback, numba, numpy as np
Pair = collections.namedtuple("Pair", "a b")
class Refused(Exception): pass
@numba.njit(parallel=True)
def total(x):
    found = 0.0
    for at in numba.prange(len(x)): found += x[at]
    return found
@numba.njit
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
@numba.jit(cache=True)
def paired(n):
    if n < 0: raise Refused("negative", n)
    return Pair(n, fib(n))
@numba.vectorize
def halved(x): return x / 2
@numba.guvectorize(["void(f8[:], f8[:])"], "(n)->()", cache=True)
def last(x, out): out[0] = x[-1]
doubled = numba.cfunc("f8(f8)")(lambda x: x * 2)
print(total(np.ones(9)), paired(9), type(paired(1)) is Pair, fib.signatures, halved(3), last(np.arange(3.0)), doubled.ctypes(2))
try: paired(-1)
except Refused as error:
    place = traceback.extract_tb(error.__traceback__)[-1]
    print(error.args, place.filename == os.path.abspath(__file__), place.lineno, place.name)
print("fadd" in doubled.inspect_llvm() or "fmul" in doubled.inspect_llvm(), "ret " in fib.inspect_llvm(fib.signatures[0]))
"""


def test_every_kind_of_function_is_the_same_from_a_recording_in_another_folder(tmp_path, cache_dir):
    for name in ("first", "moved"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "program.py").write_text(EVERY_KIND)
    missed, misses = run_events(tmp_path / "first", "program.py", flags=["--record", "models.toml"])
    here = [str(each).encode() for each in (tmp_path.parent, "site-packages")]
    files = list(cache_dir.glob("*/entries/*/artifact/*"))
    assert [path for path in files if any(text in path.read_bytes() for text in here)] == []

    new = {"GRAPHKEY_DIR": str(tmp_path / "new")}
    assert cli("warm", tmp_path / "first" / "models.toml", env=new).returncode == 0
    # Numba finds no folder for its own cache, as in an installation that is read-only.
    new["NUMBA_CACHE_LOCATOR_CLASSES"] = "IPythonCacheLocator"
    hit, hits = run_events(tmp_path / "moved", "program.py", flags=["--strict"], env=new)
    assert plain(tmp_path / "first", "program.py") == missed == hit
    assert (outcomes(misses), outcomes(hits)) == (["miss"] * 6, ["hit"] * 6)


REFUSED = """
import ctypes, numba, numpy as np
from numba.experimental import jitclass
LARGE, K, absolute = np.ones(10**6), 1, ctypes.CDLL(None).abs
absolute.argtypes, absolute.restype = [ctypes.c_int], ctypes.c_int
@numba.njit
def large(): return LARGE[0]
@numba.njit
def pointer(): return absolute(-2)
@numba.jit(forceobj=True)
def objects(): return object is None
@numba.njit
def frozen(): return K
frozen()
K = 2
@numba.njit
def later(): return frozen() + K
print(large(), pointer(), objects(), later())
"""


def test_what_holds_an_address_or_an_older_global_is_a_bypass(tmp_path):
    (tmp_path / "program.py").write_text(REFUSED)
    printed, events = run_events(tmp_path, "program.py")
    assert printed == "1.0 2 False 3\n"
    reasons = {each["model"]: each["reason"] for each in events if each["outcome"] == "bypass"}
    words = {
        "large": "address",
        "pointer": "cannot be read",
        "objects": "object mode",
        "later": "changed after",
    }
    assert {name: word in reasons[name] for name, word in words.items()} == dict.fromkeys(
        words, True
    )


def test_a_loop_whose_function_cannot_be_stored_runs_at_every_start(tmp_path):
    (tmp_path / "program.py").write_text("""
import numba, numpy
@numba.guvectorize(["void(f8[:], f8[:])"], "(n)->()", cache=True)
def last(x, out):
    with numba.objmode(found="f8"): found = x[-1]
    out[0] = found
print(last(numpy.arange(3.0)))""")
    assert [run_events(tmp_path, "program.py")[0] for _ in "12"] == ["2.0\n"] * 2


ORDERED = """
import sys, numba, numba.extending
def make(k): return numba.njit(lambda x: x * k)
@numba.njit
def is_nan(x): return x != x
fast, strict = (numba.njit(lambda x: is_nan(x), fastmath=each) for each in (True, False))
@numba.extending.overload_method(numba.types.Float, "scaled")
def scaled(x):
    factor = len(sys_argument)
    return lambda x: x * factor
sys_argument = sys.argv[1]
print([eval(each) for each in sys.argv[2:]])
"""


def test_code_of_several_processes_keeps_its_own_symbols_flags_and_overloads(tmp_path):
    (tmp_path / "program.py").write_text(ORDERED)
    nan, both = (
        "(float('nan'))",
        "(lambda a, b: (a(1), b(1), numba.njit(lambda: a(1) * 10 + b(1))()))(make(2), make(3))",
    )
    scaled = "numba.njit(lambda x: x.scaled())(1.0)"
    for arguments, expected in [
        (["x", "make(2)(1)", "fast" + nan, "strict" + nan, scaled], "[2, False, False, 1.0]"),
        (["x", "make(3)(1)", "strict" + nan], "[3, True]"),
        (["x", both], "[(2, 3, 23)]"),
        (["xx", scaled], "[2.0]"),
    ]:
        assert run_events(tmp_path, "program.py", *arguments)[0] == f"{expected}\n"


@pytest.mark.slow
def test_the_selftest_passes():
    assert [each["passed"] for each in cli_json("selftest", "--backend", "numba")["checks"]] == [
        True
    ] * 6


def test_a_miss_whose_compile_fails_says_why_it_missed():
    code = "import numba, sys; K = eval(sys.argv[1]); numba.njit(lambda: K + 1)()"
    assert cli("run", "--", sys.executable, "-c", code, "1").returncode == 0
    done = cli("run", "--summary", "--", sys.executable, "-c", code, "None")
    assert (done.returncode, "TypingError" in done.stderr) == (1, True)
    assert "failed to compile after a miss: its code or options" in done.stderr.splitlines()[-1]
