"""What programs and installed packages teach Numba, in each kind of callable that Python has."""

import pytest

from tests.support.processes import outcomes, python, run_events
from tests.support.wrappers import WRAPPERS, forked_starts

pytest.importorskip("numba")
pytestmark = pytest.mark.posix

PRELUDE = """
import numba, numpy as np
from numba import extending, njit, types
from numba.experimental import structref
njit(lambda: 0)()
"""
EXTENSIONS = {
    "a lowering": """
@extending.type_callable(operator.matmul)
def _(context): return lambda a, b: types.int64
extending.lower_builtin(operator.matmul, types.Integer, types.Integer)(wrap(lambda c, b, s, a: c.get_constant(types.int64, K)))
answer = lambda: njit(lambda x: x @ x)(1)""",
    "a replaced function": """
from numba.core.pythonapi import PythonAPI
plain, wrapped = PythonAPI.long_from_longlong, wrap(lambda api, value: plain(api, value.type(K)))
PythonAPI.long_from_longlong = functools.partialmethod(functools.partial(wrapped))
answer = lambda: njit(lambda x: x)(1)""",
    "an item of a table": """
from numba.core import pythonapi
pythonapi._boxers.functions[types.Integer] = wrap(lambda t, v, c: c.pyapi.long_from_longlong(v.type(K)))
answer = lambda: njit(lambda x: x)(1)""",
    "a method": """
def rate(x): return lambda x: K
extending.overload_method(types.Integer, "rate")(wrap(rate))
answer = lambda: njit(lambda x: x.rate())(1)""",
}
# Numba itself wants the parameters' names of an overload.
CASES = [
    (extension, wrapper)
    for extension in EXTENSIONS
    for wrapper in (list(WRAPPERS)[:3] if extension == "a method" else WRAPPERS)
]


def starts(folder, *sources):
    return forked_starts(PRELUDE, folder, *sources)


@pytest.mark.slow
@pytest.mark.parametrize(("extension", "wrapper"), CASES)
def test_an_edit_shows_however_its_code_is_wrapped(extension, wrapper, tmp_path):
    source = WRAPPERS[wrapper] + EXTENSIONS[extension]
    seen = starts(tmp_path, *(source.replace("K", value) for value in "232"))
    assert [each[0] for each in seen] == [2, 3, 2], seen
    if wrapper == "itself":
        assert [each[1] for each in seen] == ["miss", "miss", "hit"]


TWINS = """
def third(x): return x / 3
single, double = njit("f4(f4)")(third), njit("f8(f8)")(third)
g = %s
answer = lambda: njit(lambda: g(1.0))()"""
PROXY = """
@structref.register
class PairType(types.StructRef): pass
class Pair(structref.StructRefProxy): pass
structref.define_proxy(Pair, PairType, list(%r))
answer = lambda: njit(lambda: Pair(1.5, 2.5).a)()"""


def test_twin_dispatchers_and_the_order_of_a_structs_fields_are_told_apart(tmp_path):
    twins = starts(tmp_path, TWINS % "single", TWINS % "double")
    assert [each[0] == 1 / 3 for each in twins] == [False, True]
    assert starts(tmp_path, *(PROXY % order for order in ("ab", "ba", "ab"))) == [
        [1.5, "miss"],
        [2.5, "miss"],
        [1.5, "hit"],
    ]


FIRST_CLASS = """
@njit(types.int64(types.FunctionType(types.int64(types.int64))))
def apply(f): return f(2)
answer = lambda: apply(added)
added = numba.cfunc("i8(i8)")(lambda x: x + %d)"""
LOCAL_CLASS = """
def answer():
    class Refused(Exception): pass
    @njit
    def refuse(): raise Refused
    try: refuse()
    except Refused: return "caught"
"""


def test_a_first_class_function_hits_and_a_class_of_a_functions_is_the_one_that_is_caught(tmp_path):
    seen = starts(tmp_path, *(FIRST_CLASS % n for n in (1, 2, 1)), LOCAL_CLASS, LOCAL_CLASS)
    assert seen == [[3, "miss"], [4, "miss"], [3, "hit"], *[["caught", "bypass"]] * 2]


INSTALLED = """
import os, sys, numba.extending
OPTIONS, SCALE = {"offset": 0}, 1
def helper(): return %d
@numba.extending.overload_method(numba.types.Integer, "rate")
def rate(x):
    os.path.exists("nothing"), sys.stdout.flush()  # which cannot be followed
    found = helper() * SCALE + OPTIONS["offset"]
    return lambda x: found
"""


def test_an_installed_extension_is_known_by_its_files_and_by_what_the_program_sets(tmp_path):
    (folder := tmp_path / "lib" / "python3.11" / "site-packages").mkdir(parents=True)
    (tmp_path / "program.py").write_text(
        "import sys, numba, package\nexec(sys.argv[1])\nprint(numba.njit(lambda x: x.rate())(1))"
    )

    def started(number, setting=""):
        (folder / "package.py").write_text(INSTALLED % number)
        printed, events = run_events(
            tmp_path, "-B", "program.py", setting, env={"PYTHONPATH": str(folder)}
        )
        return int(printed), *outcomes(events)

    assert [started(1), started(1), started(2)] == [(1, "miss"), (1, "hit"), (2, "miss")]
    settings = ["package.SCALE = 3", "package.OPTIONS['offset'] = 7", "package.helper = lambda: 5"]
    assert [started(2, each)[0] for each in settings] == [6, 9, 5]


NOTEBOOK = """
import graphkey, linecache, numba, sys, traceback
graphkey.install(), graphkey.subscribe(lambda event: print(event.outcome))
file, cell = sys.argv[1], "def refuse(): raise ValueError"
linecache.cache[file] = len(cell), None, [cell], file
exec(compile(cell, file, "exec"))
try: numba.njit(refuse)()
except ValueError as error: print(traceback.extract_tb(error.__traceback__)[-1].filename == file)
"""


@pytest.mark.parametrize(
    "name", ["/tmp/ipykernel_%d/1234.py", "<ipython-input-%d-0a1b2c>", "/tmp/tmpa1b2c3d%d"]
)
def test_a_notebooks_cell_hits_in_another_kernel(name):
    printed = [python(NOTEBOOK, name % number).stdout.split() for number in (1, 2)]
    assert printed == [["miss", "True"], ["hit", "True"]]


SWAPS = {
    "one of its functions for another": """
from numba.core import pythonapi
if CHANGED: pythonapi.PythonAPI.long_from_longlong = pythonapi.PythonAPI.bool_from_long
answer = lambda: str(njit(lambda x: x)(5))""",
    "an item of a module's table": """
from numba.core import utils
if CHANGED: utils.BINOPS_TO_OPERATORS["+"] = operator.mul
answer = lambda: njit(lambda x: x + x)(5)""",
    "one of its lowerings for another": """
from numba.cpython import numbers
if CHANGED: extending.lower_builtin(operator.add, types.int64, types.int64)(numbers.int_mul_impl)
answer = lambda: njit(lambda x: x + x)(5)""",
    "a boxer taken from another type": """
from numba.core import pythonapi
boxers = pythonapi._boxers.functions
if CHANGED: boxers[types.Integer] = boxers[types.NoneType]
answer = lambda: njit(lambda x: x)(5)""",
}


@pytest.mark.parametrize("swap", SWAPS)
@pytest.mark.slow
def test_a_change_shows_that_has_no_code_of_the_programs(swap, tmp_path):
    plain, changed, again = starts(tmp_path, *(SWAPS[swap].replace("CHANGED", n) for n in "010"))
    assert changed[0] != plain[0], changed
    assert again == [plain[0], "hit"]


def test_a_function_that_was_replaced_before_graphkey_was_on_shows_too(tmp_path):
    source = SWAPS["one of its functions for another"]
    seen = [
        forked_starts(PRELUDE + source.replace("CHANGED", n), tmp_path, "pass")[0][0] for n in "01"
    ]
    assert seen == ["5", "True"]


# No walk of Numba leads to the context's attribute, as Numba makes that object when it is needed.
HIDDEN = """
import numba
context = numba.core.registry.cpu_target.target_context
plain = type(context).get_constant_generic
def constant(builder, kind, value): return plain(context, builder, kind, %d if value == 77 else value)
context.get_constant_generic = constant
"""


def test_source_that_ran_during_a_compile_is_a_condition_of_its_entry(tmp_path):
    (tmp_path / "program.py").write_text("import hidden, numba\nprint(numba.njit(lambda: 77)())")

    def started(number):
        (tmp_path / "hidden.py").write_text(HIDDEN % number)
        printed, [event] = run_events(tmp_path, "-B", "program.py")
        return int(printed), event["outcome"], "`hidden` ran" in event["reason"]

    assert [started(number) for number in (1, 2, 1, 2)] == [
        (1, "miss", False),
        (2, "miss", True),
        (1, "hit", False),
        (2, "hit", False),
    ]


UNFOLLOWED = """
@extending.overload_method(types.Integer, "rate")
def rate(x):
    with open("rate") as file: found = int(file.read())
    return lambda x: found
with open("rate", "w") as file: file.write("%d")
answer = lambda: njit(lambda x: %s)(1)"""


def test_what_cannot_be_followed_costs_only_the_compiles_that_run_it(tmp_path):
    sources = [UNFOLLOWED % (n, use) for use in ("x + 1", "x.rate()") for n in (5, 6)]
    assert starts(tmp_path, *sources) == [[2, "miss"], [2, "hit"], [5, "bypass"], [6, "bypass"]]


CLASSES = """
from numba.experimental import jitclass
link = numba.deferred_type()
def made():
    @jitclass([("value", types.int64), ("next", numba.optional(link))])
    class Node:
        def __init__(self, value, next): self.value, self.next = value, next
        def scaled(self): return self.value * %d
    return Node
Node, Twin = made(), made()
link.define(Node.class_type.instance_type)
def answer():
    listed = njit(lambda: numba.typed.List([Node(2, Node(3, None))]))()
    twin = Twin(1, None)
    return [listed[0].next.scaled(), isinstance(listed[0], Node), isinstance(twin, Twin), isinstance(twin, Node)]
"""


@pytest.mark.slow
def test_a_jitclass_hits_and_its_objects_are_of_this_processs_class(tmp_path):
    def started(factor):
        (tmp_path / "program.py").write_text(PRELUDE + CLASSES % factor + "print(answer())")
        printed, events = run_events(tmp_path, "program.py")
        return printed.strip(), {*outcomes(events[1:])}

    assert started(2) == ("[6, True, True, False]", {"miss"})
    assert started(2) == ("[6, True, True, False]", {"hit"})
    assert started(5)[0] == "[15, True, True, False]"


def test_a_callee_that_gets_a_literal_hits_and_one_that_cannot_says_why(tmp_path):
    code = """
import numba
chosen = numba.njit(lambda x, first: x if first else -x)
numba.njit(lambda x: chosen(x, False))(1)
def refusing():
    class Inside(Exception): pass
    def refuse(x):
        if x < 0: raise Inside
    return numba.njit(refuse)
refuse = refusing()
numba.njit(lambda x: refuse(x))(1)"""
    seen = [run_events(tmp_path, "-c", code)[1] for _ in "12"]
    assert [*map(outcomes, seen)] == [["miss", "bypass"], ["hit", "bypass"]]
    assert "class" in seen[1][1]["reason"]


def test_what_numba_does_between_compiles_is_no_change_to_it():
    code = """
import graphkey; graphkey.install()
import numba, numba.np.ufunc_db, numpy as np
from graphkey._runtimes.numba.library import RUNTIME
numba.extending.overload(np.roll)(lambda a, shift: None)
numba.np.ufunc_db.get_ufuncs()
import llvmlite.ir; llvmlite.ir.IntType(13)
numba.njit("(i8[:],)")(lambda x: 0)(np.arange(3))
with numba.core.typeinfer.register_dispatcher(numba.njit(lambda: 0)):
    print(RUNTIME.patches())"""
    assert python(code).stdout == "[]\n"


def test_the_keys_of_a_table_that_was_filled_before_graphkey_was_on_are_not_compared():
    code = """
import numba, graphkey
class Touchy:
    __hash__ = object.__hash__
    def __eq__(self, other): raise RuntimeError
numba.core.utils.OPERATORS_TO_BUILTINS[Touchy()] = numba.core.utils.safe_relpath
graphkey.install(), graphkey.subscribe(lambda event: print(event.outcome))
numba.njit(lambda: 0)()"""
    assert python(code).stdout == "miss\n"
