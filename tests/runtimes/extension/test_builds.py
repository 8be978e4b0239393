"""Real builds with ninja and GCC, through TVM FFI, whose import is quick."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.processes import python

pytest.importorskip("tvm_ffi")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="extensions are cached on Linux")
BUILD = """
import ctypes, json, os, shutil, sys, graphkey, tvm_ffi.cpp
graphkey.install()
graphkey.subscribe((events := []).append)
def write(path, text):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w") as file: file.write(text)
def built(*flags, sources=("source/a.cc",), link=(), folder="build"):
    "What the library answers, the start's outcome, and its reason."
    path = tvm_ffi.cpp.build("made", sources=sources, extra_cflags=flags, extra_ldflags=link, extra_include_paths=["first", "second"], build_directory=folder)
    answer = ctypes.CDLL(shutil.copy(path, f"./{os.urandom(8).hex()}.so")).answer
    return answer(), events[-1].outcome, events[-1].reason
def source(expression, head=""):
    write("source/a.cc", f'{head}\\nextern "C" int answer() {{ return {expression}; }}')
"""


@pytest.fixture(autouse=True)
def ninja(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def steps(folder, code, **env):
    folder.mkdir(exist_ok=True)
    prefix = f"import sys; sys.modules['torch'] = None\n{BUILD}seen = []\n"
    return json.loads(
        python(f"{prefix}{code}\nprint(json.dumps(seen))", cwd=folder, env=env).stdout
    )


def test_each_thing_that_a_build_reads_is_a_condition(tmp_path):
    code = """
import subprocess
def library(folder, value):
    write(f"{folder}/b.c", f"int linked(void) {{ return {value}; }}")
    subprocess.run("gcc -fPIC -c b.c && ar rcs libb.a b.o", shell=True, check=True, cwd=folder)
def step(*flags): seen.append(built("-isystem", os.path.abspath("system"), *flags, link=[f"-L{os.getcwd()}/early", f"-L{os.getcwd()}/late", "-lb"]))
head = '#include "k.h"\\n#include <s.h>\\nextern "C" int linked();\\n#if !__has_include(<maybe.h>)\\n#define M 0\\n#else\\n#define M 500\\n#endif\\n#ifndef D\\n#define D 0\\n#endif'
source("K + S + M + D + linked()", head), write("second/k.h", "#define K 1"), write("system/s.h", "#define S 0"), library("late", 0)
step(), step()
write("system/s.h", "#define S 10"), step()
write("first/k.h", "#define K 2"), step()
write("source/k.h", "#define K 3"), step()
write("second/maybe.h", ""), step()
os.remove("second/maybe.h"), step()
library("late", 1000), step()
library("early", 2000), step()
step("-DD=70000")
write("wrapper", '#!/bin/sh\\nexec g++ -DD=80000 "$@"'), os.chmod("wrapper", 0o755)
os.environ["CXX"] = os.path.abspath("wrapper"); step()
"""
    expected = [
        (1, "miss", "no entry"),
        (1, "hit", "local"),
        (11, "miss", "system/s.h changed"),
        (12, "miss", "first/k.h is new"),
        (13, "miss", "source/k.h is new"),
        (513, "miss", "second/maybe.h is new"),
        (13, "hit", "local"),
        (1013, "miss", "late/libb.a changed"),
        (2013, "miss", "early/libb.a is new"),
        (72013, "miss", "other flags"),
        (82013, "miss", "another compiler"),
    ]
    seen = steps(tmp_path, code)
    assert [
        (a, b, c if c not in reason else reason)
        for (a, b, c), (*_, reason) in zip(expected, seen, strict=True)
    ] == [*map(tuple, seen)]


def test_what_cannot_be_known_is_a_bypass_with_its_reason(tmp_path):
    code = r"""
source("sizeof(__DATE__)"), seen.append(built())
write("data", "a"), source("1", 'asm(".section .rodata\\n.incbin \\"../data\\"\\n.text");'), seen.append(built())
source("2", "// __TIME__ is only mentioned"), seen.append(built())
write("build/more", "-O1"), seen.append(built("@more"))
seen.append(built("-DX=`echo 1`"))
write("build/names", "{ global: *; };"), seen.append(built(link=["-Wl,--version-script=names"]))
"""
    seen = steps(tmp_path, code)
    assert [each[:2] for each in seen] == [
        [12, "bypass"],
        [1, "bypass"],
        [2, "miss"],
        *[[2, "bypass"]] * 3,
    ]
    words = ["__DATE__", ".incbin", "no entry", "@more", "shell", "--version-script"]
    assert [word in reason for word, (*_, reason) in zip(words, seen, strict=True)] == [True] * 6


def test_a_moved_build_hits_with_no_compiler_unless_its_code_names_its_folder(tmp_path, cache_dir):
    code = """
source("K", '#include <cassert>\\n#include "k.h"\\nvoid check(int n) { assert(n); }'), write("first/k.h", "#define K 4")
seen.append(built("-g")[:2]), seen.append(sorted(n for n in os.listdir("build") if n.endswith("o")))
"""
    named = 'source("sizeof(__FILE__) - %d" % len(os.getcwd())), seen.append(built()[:2])'
    first = steps(tmp_path / "project", code + named)
    assert steps(tmp_path / "another-project", code, PATH="", CXX="absent") == [
        [4, "hit"],
        first[1],
    ]
    assert steps(tmp_path / "tcejorp", named) == [first[2]] == [[13, "miss"]]
    files = [path for path in cache_dir.glob("*/entries/**/*") if path.is_file()]
    assert [path for path in files if str(tmp_path).encode() in path.read_bytes()] == []


def test_a_projects_own_header_that_names_its_folder_misses_in_another(tmp_path):
    code = """
write("source/include/own.h", "static const int size = sizeof(__FILE__);")
source("size", '#include "include/own.h"'), seen.append(built()[:2])
"""
    [short], [long] = (steps(tmp_path / name, code) for name in ("a", "abc"))
    assert (long[0] - short[0], long[1]) == (2, "miss")


def test_an_edit_compiles_only_the_source_that_changed(tmp_path):
    code = """
write("source/b.cc", "int other;")
for value in (1, 2):
    source(value), seen.append(built(sources=["source/a.cc", "source/b.cc"])[:2])
    seen.append(os.stat("build/cpp_1.o").st_mtime_ns)
"""
    first, before, second, after = steps(tmp_path, code)
    assert (first, second, after) == ([1, "miss"], [2, "miss"], before)


def test_a_failed_build_raises_the_compilers_error_and_stores_nothing(tmp_path, cache):
    code = """
for text in ("no_such_name", '#include "no_such.h"'):
    source("1", text)
    try: built()
    except RuntimeError as error: seen.append("ninja exited" in str(error) and "no_such" in str(error))
"""
    assert (steps(tmp_path, code), cache.entries()) == ([True, True], [])


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.slow
def test_cuda_code_is_cached_for_the_card_that_it_names(tmp_path):
    code = """
import re, subprocess
said = subprocess.run("nvcc --dryrun -c -x cu /dev/null".split(), capture_output=True, text=True).stderr
os.environ["CUDA_HOME"] = re.search("_HERE_=(.*)/bin", said)[1]
write("source/a.cu", '__global__ void one(int* x) { *x = 1; }\\nextern "C" int answer() { return 5; }')
for card in ("9.0", "9.0", "8.0"):
    os.environ["TVM_FFI_CUDA_ARCH_LIST"] = card
    tvm_ffi.cpp.build("made", sources=["source/a.cu"], build_directory=os.urandom(4).hex(), output="made.so")
    seen.append([events[-1].outcome, events[-1].reason][events[-1].outcome == "bypass"])
"""
    assert steps(tmp_path, code) == ["miss", "hit", "miss"]
