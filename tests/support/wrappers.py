"""Each kind of callable that Python has, as source that defines `wrap`, and a way to start many."""

import json

from tests.support.processes import python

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
    "a class": "wrap = lambda f: type('Call', (), {'__new__': lambda _, *given: f(*given)})",
    "a closure": "wrap = lambda f: lambda *given: f(*given)",
    "a default": "wrap = lambda f: lambda *given, f=f: f(*given)",
    "a generator": "def sending(f, given): yield f(*given)\nwrap = lambda f: lambda *given: next(sending(f, given))",
    "a mock": "wrap = lambda f: unittest.mock.Mock(spec=[], side_effect=f)",
    "many layers": "wrap = lambda f: functools.reduce(lambda g, _: functools.singledispatch(g), range(9), f)",
}
# Each start is a fork from after the prelude, and prints its answer and its last outcome.
STARTS = """
import functools, json, operator, os, sys, unittest.mock
def started(before, source):
    reading, writing = os.pipe()
    if not os.fork():
        try:
            exec(before, globals())
            graphkey.install(), graphkey.subscribe((events := []).append)
            with open("program.py", "w") as file: file.write(source)
            exec(compile(source, os.path.abspath("program.py"), "exec"), globals())
            os.write(writing, json.dumps([answer(), events[-1].outcome]).encode())
        except BaseException as error: os.write(writing, json.dumps(repr(error)[:900]).encode())
        finally: os._exit(0)
    os.close(writing), os.wait()
    return json.loads(os.read(reading, 9999))
print(json.dumps([started(*each) for each in json.loads(sys.argv[1])]))
"""


def forked_starts(prelude, folder, *sources):
    """Each source defines `answer`."""
    return _starts(prelude, folder, [("", source) for source in sources])


def late_starts(prelude, folder, *steps):
    """Each step is taken before graphkey is switched on. The prelude defines `answer`."""
    return _starts(prelude, folder, [(step, "") for step in steps])


def _starts(prelude, folder, starts):
    code = f"import graphkey\n{prelude}{STARTS}"
    return json.loads(python(code, json.dumps(starts), cwd=folder).stdout)
