"""Digests of Python code, and of a compiler."""

import contextlib
import os
import shutil
import sys
import types

import pytest

from graphkey._identity.fingerprints import Fingerprints
from graphkey._identity.holders import TABLE, Holder
from graphkey.plugin import UncacheableError
from graphkey.plugin.code import Library, Reach, toolchain

FOLLOWED = {
    "a global": "K = {}\ndef f(): return K",
    "an import inside": "tuned.K = {}\ndef f():\n  from tuned import K\n  return K",
    "a module imported inside": "tuned.K = {}\ndef f():\n  import tuned as t\n  return t.K",
    "getattr of a module": "tuned.K = {}\ndef f(name): return getattr(tuned, name)",
    "a function's attribute": "def f(): return f.k\nf.k = {}",
    "a variable": "os.environ['TUNED'] = '{}'\ndef f(): return os.environ.get('TUNED')",
    "getenv": "os.environ['TUNED'] = '{}'\ndef f(): return os.getenv('TUNED', '1')",
    "a base class": "class B: k = {}\nclass C(B): pass\ndef f(): return C().k",
    "a closure": "f = (lambda k: lambda: k)([{}])",
    "a bound special method": "f = (0, {}).__iter__",
    "a partial": "import functools\nf = functools.partial(max, {})",
}
REFUSED = {
    "open": "def f(): return open('k').read()",
    "eval": "def f(): return eval('K')",
    "globals": "def f(): return globals()['K']",
    "os.environ": "def f(name): return os.environ[name]",
    "time": "import time\ndef f(): return time.time()",
    "not_imported": "def f():\n  import not_imported\n  return not_imported.K",
    "__globals__": "def f(g): return g.__globals__",
}


@pytest.fixture
def digest(monkeypatch):
    monkeypatch.setitem(sys.modules, "tuned", tuned := types.ModuleType("tuned"))

    def of(source):
        exec(source, scope := {"__name__": "program", "tuned": tuned, "os": os})
        return Reach().digest(scope["f"])

    return of


@pytest.mark.parametrize("way", FOLLOWED)
def test_a_value_counts_by_whichever_way_code_reaches_it(digest, way):
    first, other, again = (digest(FOLLOWED[way].format(k)) for k in (2, 30, 2))
    assert first == again != other


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_followed_is_refused_by_its_name(digest, name):
    with pytest.raises(UncacheableError, match=name):
        digest(REFUSED[name])


@pytest.mark.posix
@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_compiler_is_known_by_what_it_runs_and_not_by_its_path(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).write_text('#!/bin/sh\nexec g++ $MORE "$@"\n')
        (tmp_path / name).chmod(0o755)
    wrapped = toolchain(str(tmp_path / "a"))
    assert toolchain("absent", str(tmp_path / "b")) == wrapped != toolchain("g++")
    monkeypatch.setenv("MORE", "-ffinite-math-only")
    assert toolchain(str(tmp_path / "a")) != wrapped
    assert toolchain("absent") is None


SPIES = """
import collections, enum, functools, types
calls = []
HOOKS = "__getattr__ __getattribute__ __eq__ __hash__ __repr__ __str__ __bool__ __len__ __iter__ __getitem__ keys items".split()
def hook(name):
    def spy(*given):
        calls.append(name)
        raise AttributeError(name)
    return spy
def spying(base, *given):
    members = {name: hook(name) for name in HOOKS} | {"__class__": property(hook("__class__"))}
    return type("Spy", (base,), members | {"__call__": lambda self: 0})(*given)
"""
SPIED = {
    "an object": "spying(object)",
    "a dictionary": "spying(dict, {1: 2})",
    "a view of one": "types.MappingProxyType(spying(dict, {1: 2}))",
    "a list": "spying(list, [1])",
    "a number": "spying(int, 1)",
    "a module": "spying(types.ModuleType, 'spy')",
    "a class": "spying(type, 'Spied', (), {})",
    "an object of such a class": "object.__new__(spying(type, 'Spied', (), {}))",
    "a partial": "functools.partial(spying(object), spying(object))",
    "a method": "types.MethodType(spying(object), spying(object))",
    "a bound native method": "list.append.__get__(spying(list))",
}


class Nothing(Library):
    def is_own_file(self, file):
        return False

    def is_own_module(self, name):
        return False


@pytest.mark.parametrize("kind", SPIED)
def test_looking_runs_none_of_the_programs_code(kind):
    exec(
        f"{SPIES}held = {SPIED[kind]}\ndef f(): return held.value, [held]",
        scope := {"__name__": "spies"},
    )
    scope["calls"].clear()
    for value in (scope["held"], scope["f"]):
        with contextlib.suppress(UncacheableError):
            Reach().digest(value)
        assert Nothing().is_foreign(value) or not callable(value)
        Fingerprints(Nothing(), {}).of(Holder(TABLE, "table", {}, [value]))
    assert scope["calls"] == []


def test_a_native_class_with_no_constructor_is_not_taken_for_one_written_in_python():
    import re

    from graphkey._identity.reach import native_base

    assert native_base(re.Match) is re.Match
