"""What programs and installed packages teach Numba, in each kind of callable that Python has."""

import json

import pytest

from tests.support.processes import outcomes, python, run_events

pytest.importorskip("numba")
pytestmark = pytest.mark.posix

# Each start is a fork from before anything was added, and prints its answer and its outcome.
STARTS = """
import functools, json, operator, os, sys, unittest.mock, graphkey, numba, numpy as np
from numba import extending, njit, types
from numba.experimental import structref
njit(lambda: 0)()
def started(source):
    reading, writing = os.pipe()
    if not os.fork():
        try:
            graphkey.install(), graphkey.subscribe((events := []).append)
            with open("program.py", "w") as file: file.write(source)
            exec(compile(source, os.path.abspath("program.py"), "exec"), globals())
            os.write(writing, json.dumps([answer(), events[-1].outcome]).encode())
        except BaseException as error: os.write(writing, json.dumps(repr(error)[:900]).encode())
        finally: os._exit(0)
    os.close(writing), os.wait()
    return json.loads(os.read(reading, 9999))
print(json.dumps([started(source) for source in sys.argv[1:]]))
"""
WRAPPERS = {
    "itself": "wrap = lambda f: f",
    "functools.cache": "wrap = functools.cache",
    "singledispatch": "wrap = functools.singledispatch",
    "a partial": "wrap = lambda f: functools.update_wrapper(functools.partial(f), f)",
    "a static method": "wrap = staticmethod",
    "a method": "wrap = lambda f: functools.partial(operator.call, f).__call__",
    "an object": """
class wrap:
    def __init__(self, f): self.f = f
    def __call__(self, *given): return self.f(*given)""",
    "a mock": "wrap = lambda f: unittest.mock.Mock(spec=[], side_effect=f)",
    "many layers": "wrap = lambda f: functools.reduce(lambda g, _: functools.singledispatch(g), range(9), f)",
}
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
    return json.loads(python(STARTS, *sources, cwd=folder).stdout)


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


@pytest.mark.parametrize("name", ["/tmp/ipykernel_%d/1234.py", "<ipython-input-%d-0a1b2c>"])
def test_a_notebooks_cell_hits_in_another_kernel(name):
    printed = [python(NOTEBOOK, name % number).stdout.split() for number in (1, 2)]
    assert printed == [["miss", "True"], ["hit", "True"]]
