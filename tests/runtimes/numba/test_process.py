"""A start leaves the process as a plain compile would have."""

import time

import pytest

from tests.support.processes import finish, outcomes, python, run_events, spawn

pytest.importorskip("numba")
HEAD = "import numba, numpy as np, os, sys\nfrom numba import njit\n"


def starts(folder, code, *arguments, **options):
    """What the program printed, and its outcomes."""
    (folder / "program.py").write_text(HEAD + code)
    printed, events = run_events(folder, "-B", "program.py", *arguments, **options)
    return printed, outcomes(events)


def plainly(folder, code, *arguments):
    (folder / "program.py").write_text(HEAD + code)
    done = finish(spawn("-B", "program.py", *arguments, cwd=folder))
    assert done.returncode == 0, done.stderr
    return done.stdout


RECURSIVE = """
@njit
def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
@njit
def tenth(): return fibonacci(10)
@njit
def quicksort(x, low, high):
    if low >= high: return
    at = low
    for other in range(low, high):
        if x[other] < x[high]:
            x[at], x[other] = x[other], x[at]
            at += 1
    x[at], x[high] = x[high], x[at]
    quicksort(x, low, at - 1), quicksort(x, at + 1, high)
@njit
def least(x):
    quicksort(x, 0, len(x) - 1)
    return x[0]
@njit
def is_even(n): return True if n == 0 else is_odd(n - 1)
@njit
def is_odd(n): return False if n == 0 else is_even(n - 1)
@njit
def both(n): return is_odd(n), is_even(n), tenth()
print([eval(each) for each in sys.argv[1:]])
print([sorted(map(str, each.signatures)) for each in (fibonacci, quicksort, is_even, is_odd)])
"""


def test_functions_that_call_themselves_or_each_other_hit_in_any_order(tmp_path):
    sort = "least(np.array([3.0, 1.0, 2.0]))"
    for calls, expected in [
        (["tenth()", sort, "is_even(7)"], ["miss"] * 3),
        (["tenth()", sort, "is_even(7)", "is_odd(7)", "both(3)"], ["hit"] * 3 + ["miss"]),
        # Now the stored code calls these by symbols that they had in another process.
        (["fibonacci(6)", "is_odd(4)", "both(3)"], ["miss", "miss", "hit"]),
    ]:
        assert starts(tmp_path, RECURSIVE, *calls) == (
            plainly(tmp_path, RECURSIVE, *calls),
            expected,
        )


def test_processes_that_enter_two_functions_from_opposite_ends_do_not_wait(tmp_path):
    meeting = """
import time
class Meeting(numba.core.event.Listener):
    def on_start(self, event):
        open(sys.argv[1], "w").close()
        while not (os.path.exists("is_even(4)") and os.path.exists("is_odd(4)")): time.sleep(0.01)
    def on_end(self, event): pass
numba.core.event.register("numba:compile", Meeting())
"""
    (tmp_path / "program.py").write_text(HEAD + meeting + RECURSIVE)
    command = "-c", "import graphkey, runpy; graphkey.install(); runpy.run_path('program.py')"
    both = [spawn(*command, call, cwd=tmp_path) for call in ("is_even(4)", "is_odd(4)")]
    assert [finish(each, timeout=120).stdout.split()[0] for each in both] == ["[True]", "[False]"]


GENERATORS = """
def make(step):
    @njit
    def counting(n):
        for at in range(n): yield at * step
    return counting
ones, twos = make(1), make(2)
@njit
def total(n): return sum([a + b for a, b in zip(ones(n), twos(n))]) + %d
print(list(ones(3)), list(twos(3)), total(4))
"""


def test_the_edited_caller_of_generators_that_hit_compiles(tmp_path):
    assert starts(tmp_path, GENERATORS % 0) == ("[0, 1, 2] [0, 2, 4] 18\n", ["miss"] * 3)
    assert starts(tmp_path, GENERATORS % 1) == ("[0, 1, 2] [0, 2, 4] 19\n", ["hit", "hit", "miss"])


CHECKED = """
@njit
def at(x, i): return x[i]
@njit
def past(x): return at(x[:2], np.intp(2))
x = np.arange(3)
for step in sys.argv[1:]:
    try: print(eval(step))
    except IndexError: print("IndexError")
"""


def test_a_setting_that_is_made_after_the_import_counts(tmp_path):
    check, callee = "os.environ.update(NUMBA_BOUNDSCHECK='1')", "at(x, 0)"
    for steps, last in [
        (["past(x)"], "2"),
        ([callee, check, "past(x)"], "2"),  # the callee stays as it was compiled
        ([check, "past(x)"], "IndexError"),
        ([callee, check, "past(x)"], "2"),
    ]:
        assert starts(tmp_path, CHECKED, *steps)[0].split()[-1] == last


LATE = """
njit(lambda x: x + 1)(np.ones(4))
import graphkey
graphkey.install(), graphkey.subscribe((events := []).append)
njit(lambda: 0)()
for step in sys.argv[1:]: eval(step)
njit(lambda: 1)()
print(events[-1].outcome)
"""


@pytest.mark.slow
def test_tables_that_numba_began_to_fill_before_the_switch_are_no_patch(tmp_path):
    stencil = "numba.stencil(lambda a: a[-1] + a[1])(np.ones(4))"  # which is compiled unseen
    assert [plainly(tmp_path, LATE, *steps) for steps in ([], [stencil])] == ["miss\n", "hit\n"]


CHAIN = """
def link(callee): return njit(lambda x: callee(x) + 1)
last = njit(lambda x: x)
for _ in range(int(sys.argv[1])): last = link(last)
sys.setrecursionlimit(limit := 330)
try: print(last(0), sys.getrecursionlimit() == limit)
except (RecursionError, numba.core.errors.NumbaError): print("too deep")
"""


def test_a_chain_of_calls_is_as_deep_as_without_graphkey(tmp_path):
    assert plainly(tmp_path, CHAIN, "7") == "7 True\n"
    assert [starts(tmp_path, CHAIN, "7") for _ in "12"] == [
        ("7 True\n", ["miss"]),
        ("7 True\n", ["hit"]),
    ]
    assert (
        starts(tmp_path, CHAIN, "40", env={"GRAPHKEY_DIR": str(tmp_path / "new")})[0]
        == "too deep\n"
    )


OBSERVED = """
import gc, warnings, weakref
@njit
def callee(x): return x + 1
@njit(parallel=True)
def serial(x): return callee(x)
if "first" in sys.argv: callee(1)
with warnings.catch_warnings(record=True) as warned, numba.core.event.install_recorder("numba:compile") as heard:
    warnings.simplefilter("error" if "error" in sys.argv else "always")
    try: serial(1)
    except numba.core.errors.NumbaPerformanceWarning: print("raised")
if "first" not in sys.argv and "error" not in sys.argv:
    print([(each.category, each.filename, each.lineno, str(each.message)) for each in warned])
    print(callee.signatures, serial.stats, sorted(e.data["dispatcher"].__name__ for _, e in heard.buffer))
    print(callee.overloads[callee.signatures[0]].type_annotation.typemap["x"])
gc.disable()
passing = njit(lambda x: x * 3)
passing(1)
ended = weakref.ref(passing)
del passing
print(ended() is None or "first" in sys.argv)
"""


def test_a_hit_has_the_compiles_callees_warnings_events_and_counts(tmp_path, cache_dir):
    assert starts(tmp_path, OBSERVED, "first")[1] == ["miss"] * 3
    (moved := tmp_path / "moved").mkdir()
    assert starts(moved, OBSERVED) == (
        plainly(moved, OBSERVED).replace("False\n", "True\n"),
        ["hit"] * 2,
    )
    assert starts(moved, OBSERVED, "error")[0].startswith("raised\n")
    files = cache_dir.glob("*/entries/*/artifact/*")
    assert [path for path in files if str(tmp_path).encode() in path.read_bytes()] == []


def test_an_entry_that_is_evicted_while_it_loads_is_still_a_hit(tmp_path):
    evicting = """
import graphkey
class Evicting(numba.core.event.Listener):
    def on_start(self, event): "evict" in sys.argv and graphkey.Cache().prune(max_size=0)
    def on_end(self, event): pass
numba.core.event.register("numba:compile", Evicting())
print(njit(lambda x: x + 1)(1))
"""
    assert [starts(tmp_path, evicting, how) for how in ("keep", "evict")] == [
        ("2\n", ["miss"]),
        ("2\n", ["hit"]),
    ]


OWN_CACHE = """
import consts, time
@njit
def with_objects():
    with numba.objmode(): len([])
@njit(cache=True)
def rate():
    %s
    return consts.RATE
print(rate(), len(rate.stats.cache_hits))
"""


@pytest.mark.parametrize(
    ("line", "env"),
    [
        ("pass", {"GRAPHKEY_DISABLE": "1"}),
        ("pass", {"GRAPHKEY_DIR": "/dev/null/cache"}),
        ("with numba.objmode(): time.sleep(0)", {}),
        ("with numba.objmode(): len([])", {}),
        ("with_objects()", {}),
    ],
    ids=["disabled", "no folder", "no key", "object mode", "a callee in object mode"],
)
def test_a_bypass_is_never_stale_and_compiles_only_after_a_change(line, env, tmp_path):
    (tmp_path / "program.py").write_text(HEAD + OWN_CACHE % line)

    def started(rate, **variables):
        (tmp_path / "consts.py").write_text(f"import os\nRATE = {rate} + int(os.environ['MORE'])")
        time.sleep(
            0.05
        )  # a file that is no older than the process may have changed since its import
        printed, events = run_events(
            tmp_path, "-B", "program.py", env={"MORE": "0"} | env | variables
        )
        assert set(outcomes(events)) == {"bypass"}
        return printed

    assert [started(1), started(1), started(2), started(2, MORE="5")] == [
        "1 0\n",
        "1 1\n",
        "2 0\n",
        "7 0\n",
    ]


def test_a_bypass_whose_overload_reads_a_file_is_compiled_at_each_start(tmp_path):
    (tmp_path / "program.py").write_text(
        HEAD
        + """
def rate(): pass
@numba.extending.overload(rate)
def _rate():
    found = int(open("rate").read())
    return lambda: found
@njit(cache=True)
def answer(): return rate()
print(answer())"""
    )
    for rate in "12":
        (tmp_path / "rate").write_text(rate)
        time.sleep(0.05)
        assert run_events(tmp_path, "program.py")[0] == f"{rate}\n"


def test_importing_numbas_cuda_support_starts_no_driver_and_makes_no_bypass():
    code = """
        import graphkey; graphkey.install(); graphkey.subscribe(lambda event: print(event.outcome))
        import numba, numba.cuda
        numba.njit(lambda x: x + 1)(1)"""
    assert python(code).stdout == "miss\n"
