"""Real builds with ninja and GCC, through TVM FFI, whose import is quick."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from tests.support.processes import finish, python, spawn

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
    flags = "--ptxas-options=-v --device-entity-has-hidden-visibility=false -Xptxas=-O1 --maxrregcount=128".split()
    tvm_ffi.cpp.build("made", sources=["source/a.cu"], extra_cuda_cflags=flags, build_directory=os.urandom(4).hex(), output="made.so")
    seen.append([events[-1].outcome, events[-1].reason][events[-1].outcome == "bypass"])
"""
    assert steps(tmp_path, code) == ["miss", "hit", "miss"]


def test_a_hit_leaves_the_folder_true_for_a_ninja_without_graphkey(tmp_path):
    code = """
import subprocess
for name, value in (("one", 1), ("two", 2)):
    write(f"libs/{name}.c", f"int linked(void) {{ return {value}; }}")
    subprocess.run(f"gcc -fPIC -c {name}.c && ar rcs lib{name}.a {name}.o", shell=True, check=True, cwd="libs")
source("linked()", 'extern "C" int linked();')
for name, disabled in [("one", ""), ("two", ""), ("two", "1"), ("one", ""), ("two", "1")]:
    os.environ["GRAPHKEY_DISABLE"] = disabled
    seen.append(built(link=[f"-L{os.getcwd()}/libs", f"-l{name}"])[:2])
"""
    expected = [[1, "miss"], [2, "miss"], [2, "bypass"], [1, "hit"], [2, "bypass"]]
    assert steps(tmp_path, code) == expected


# A compile of the old source writes its object only once the new one's has been written.
LATE_COMPILER = """#!/bin/sh
case " $* " in *" -### "*|*" -E "*|*" -print-"*) exec g++ "$@";; *" -c "*) ;; *) exec g++ "$@";; esac
for word; do [ "$before" = -o ] && object=$word; before=$word; done
wait_for() { for _ in $(seq 600); do [ -e "$1" ] && break; sleep 0.1; done; }
g++ "$@" || exit 1
if [ -e ../edited ]; then touch ../compiled; wait_for ../overwritten
else cp "$object" ../old.o; touch ../begun; wait_for ../compiled; cp ../old.o "$object"; touch ../overwritten; fi
"""


def test_the_compiler_of_a_killed_build_gets_nothing_into_the_next(tmp_path, monkeypatch):
    (tmp_path / "late").write_text(LATE_COMPILER)
    (tmp_path / "late").chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "late"))
    killed = spawn(
        "-c", f"import sys; sys.modules['torch'] = None\n{BUILD}source(1), built()", cwd=tmp_path
    )
    while not (tmp_path / "begun").exists() and killed.poll() is None:
        time.sleep(0.02)
    killed.kill()
    (tmp_path / "edited").touch()
    code = "source(2), seen.append(built()[:2]), seen.append(built(folder='other')[:2])"
    assert steps(tmp_path, code) == [[2, "miss"], [2, "hit"]]
    assert (finish(killed).returncode, (tmp_path / "overwritten").exists()) == (-9, True)


# Each builds, changes where a search ends without touching a file that was read, and builds again.
SEARCHES = {
    "a link among the system's headers": """
write("r1/s.h", "#define K 1"), write("r2/s.h", "#define K 2"), os.mkdir("system")
os.symlink("../r1", "system/the-library"), source("K", "#include <the-library/s.h>")
change = lambda: (os.remove("system/the-library"), os.symlink("../r2", "system/the-library"))""",
    "a link as the system's folder": """
write("r1/s.h", "#define K 1"), write("r2/s.h", "#define K 2")
os.symlink("r1", "system"), source("K", "#include <s.h>")
change = lambda: (os.remove("system"), os.symlink("r2", "system"))""",
    "a name that a macro gives": """
write("second/k.h", "#define K 1"), source("K", '#define NAME "k.h"\\n#include NAME')
change = lambda: write("source/k.h", "#define K 2")""",
    "a question that a macro asks": """
source("K", '#define TEXT(x) #x\\n#define NAME(x) TEXT(deep/x.h)\\n#if __has_include(NAME(k))\\n#define K 2\\n#else\\n#define K 1\\n#endif')
write("second/deep/other.h", "")
change = lambda: write("second/deep/k.h", "")""",
    "a question that a macro passes on": """
source("K", '#define HAS(x) __has_include(x)\\n#if HAS("k.h")\\n#define K 2\\n#else\\n#define K 1\\n#endif')
change = lambda: write("source/k.h", "")""",
    "a header that its guard skipped": """
write("second/k.h", "#pragma once\\n#define K 1"), write("first/inner/a.h", '#include "k.h"')
source("K", "#include <k.h>\\n#include <inner/a.h>")
change = lambda: write("first/inner/k.h", "#undef K\\n#define K 2")""",
    "the next header of a name": """
write("first/k.h", "#include_next <k.h>"), write("system/k.h", "#define K 1"), source("K", "#include <k.h>")
change = lambda: write("second/k.h", "#define K 2")""",
    "a header that the command names": """
write("second/k.h", "#define K 1"), source("K"), flags.extend(["-include", "k.h"])
change = lambda: write("build/k.h", "#define K 2")""",
    "a folder that a wrapper adds": """
write("wrapper", f'#!/bin/sh\\nexec {os.environ["CXX"]} -I{os.getcwd()}/added "$@"'), os.chmod("wrapper", 0o755)
os.environ["CXX"] = os.path.abspath("wrapper")
write("second/k.h", "#define K 1"), source("K", "#include <k.h>")
change = lambda: write("added/k.h", "#define K 2")""",
    "a flag that a wrapper adds to real compiles alone": """
write("wrapper", f'#!/bin/sh\\ncase "$*" in *a.cc*) more=-DK=$(cat ../k);; esac\\nexec {os.environ["CXX"]} $more "$@"')
os.chmod("wrapper", 0o755), write("k", "1"), source("K")
os.environ["CXX"] = os.path.abspath("wrapper")
change = lambda: write("k", "2")""",
}


@pytest.mark.parametrize("compiler", ["g++", pytest.param("clang++", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_that_ends_elsewhere_gives_the_new_code(name, compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    code = f"""flags = ["-isystem", os.path.abspath("system")]{SEARCHES[name]}
step = lambda: seen.append(built(*flags)[:2])
step(), step(), change(), step(), step()"""
    assert steps(tmp_path, code, CXX=compiler) == [[1, "miss"], [1, "hit"], [2, "miss"], [2, "hit"]]


def test_the_preprocessor_is_asked_once_about_a_new_file_that_changes_nothing(tmp_path):
    code = """
write("wrapper", '#!/bin/sh\\ncase " $* " in *" -E "*) echo >> ../asked;; esac\\nexec g++ "$@"'), os.chmod("wrapper", 0o755)
os.environ["CXX"] = os.path.abspath("wrapper")
step = lambda: seen.append([*built()[:2], os.path.getsize("asked")])
write("first/k.h", "#define K 1"), source("K", "#include <k.h>"), step()
write("source/notes.txt", ""), step()
write("second/k.h", "#define K 2"), step(), step()
"""
    assert steps(tmp_path, code) == [[1, "miss", 1], [1, "hit", 1], [1, "hit", 2], [1, "hit", 2]]


@pytest.mark.parametrize("project", ["project", "my-packages/site-packages"])
def test_a_machine_with_no_compiler_must_have_the_projects_own_headers(project, tmp_path):
    code = """
source("K", '#include "k.h"')
for value in (1, 2): write("first/k.h", f"#define K {value}"), built()
os.environ["CXX"] = "absent"
write("first/k.h", "#define K 1"), seen.append(built()[:2]), os.remove("first/k.h")
try: seen.append(built())
except RuntimeError as error: seen.append("absent" in str(error))
"""
    (tmp_path / project).mkdir(parents=True)
    assert steps(tmp_path / project, code) == [[1, "hit"], True]


def test_common_flags_hit(tmp_path):
    code = "source(1); seen += [built('-ggdb', '-gdwarf-4', '-fno-schedule-insns', link=['-Wl,-soname=made.so'])[1] for _ in '12']"
    assert steps(tmp_path, code) == ["miss", "hit"]
