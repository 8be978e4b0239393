"""graphkey runs in someone else's process, which must not be able to tell."""

import os
import sys

import pytest

import graphkey
from tests.support.models import save_scaler
from tests.support.processes import cli, finish, outcomes, python, run_events, spawn
from tests.support.users import needs_another_user

pytestmark = pytest.mark.posix
HEAD = "import os, sys, time, graphkey\nstart = lambda n: graphkey.InferenceSession(f'{n}.onnx')\n"


@pytest.fixture
def remote(tmp_path, monkeypatch):
    for factor in range(1, 26):
        save_scaler(tmp_path, factor, name=f"{factor}.onnx")
    monkeypatch.setenv("GRAPHKEY_REMOTE", (tmp_path / "remote").as_uri())
    monkeypatch.setenv("GRAPHKEY_TRUST_UNSIGNED", "1")
    monkeypatch.chdir(tmp_path)
    return lambda: len(list(tmp_path.glob("remote/*/records/*")))


def test_a_program_that_closes_its_descriptors_gets_nothing_written_into_its_files(
    remote, tmp_path
):
    code = "start(1); os.closerange(3, 1024); files = [open(f'{n}.log', 'w') for n in range(30)]; start(2)"
    assert python(HEAD + code).stderr == ""
    assert ({path.read_bytes() for path in tmp_path.glob("*.log")}, remote()) == ({b""}, 2)


NO_CHILD = """
for n in range(1, 26):
    start(n)
    try: sys.exit(f"it has a child: {os.waitpid(-1, os.WNOHANG)}")
    except ChildProcessError: pass
"""


def test_no_helper_is_ever_a_child_between_two_starts(remote):
    assert (python(HEAD + NO_CHILD).stderr, remote()) == ("", 25)


@needs_another_user
def test_nor_in_a_containers_first_process(remote):
    code = HEAD + "assert os.getpid() == 1" + NO_CHILD.replace("26", "3")
    done = python(code, prefix=["unshare", "--pid", "--fork", "--mount-proc"])
    assert (done.stderr, remote()) == ("", 2)


def test_a_helper_that_dies_does_not_end_a_program_that_minds_sigpipe(remote, tmp_path):
    (tmp_path / "program.py").write_text(
        HEAD + "import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL)\n"
        "from graphkey._base import processes\nprocesses.interpreter = lambda: '/bin/false'\n"
        "print(start(1).cache_result.outcome)"
    )
    done = finish(spawn("program.py"))
    assert (done.returncode, done.stdout, remote()) == (0, "miss\n", 0)


PLAIN_PROGRAMS = {
    "replaced by a function": """
real = ort.InferenceSession
ort.InferenceSession = lambda *a, **k: real(*a, **k)
say(ort.InferenceSession("model.onnx"))""",
    "replaced by a partial": """
ort.InferenceSession = functools.partial(ort.InferenceSession, providers=["CPUExecutionProvider"])
say(ort.InferenceSession("model.onnx"))""",
    "options as a dataclass": """
@dataclasses.dataclass
class Options(ort.SessionOptions):
    threads: int = 1
    def __post_init__(self):
        super().__init__()
        self.intra_op_num_threads = self.threads
say(ort.InferenceSession("model.onnx", Options(2)))
print(Options() == Options(), dataclasses.asdict(Options()))""",
    "attributes pickled": """
class Session(ort.InferenceSession):
    def __getstate__(self): return {n: v for n, v in vars(self).items() if not n.startswith("_")}
session = Session("model.onnx")
session.label = "mine"
print(pickle.loads(pickle.dumps(session)).label)""",
    "a narrower constructor": """
class Session(ort.InferenceSession):
    def __init__(self, name): super().__init__(name + ".onnx")
say(Session("model"))""",
}


@pytest.mark.parametrize("name", PLAIN_PROGRAMS)
def test_what_works_plainly_works_under_run_and_spoils_no_entry(name, tmp_path):
    save_scaler(tmp_path)
    code = (
        "import dataclasses, functools, pickle, numpy, onnxruntime as ort\n"
        "say = lambda session: print(session.run(None, {'x': numpy.ones((1, 512), 'f')})[0].max())"
        + PLAIN_PROGRAMS[name]
    )
    plain = python(code, cwd=tmp_path).stdout
    for outcome in ("miss", "hit"):
        printed, events = run_events(tmp_path, "-c", code)
        assert (printed, outcomes(events)) == (plain, [outcome])


def test_strict_fails_for_a_nested_run_that_misses_and_a_child_that_lacks_graphkey(tmp_path):
    save_scaler(tmp_path), save_scaler(tmp_path, 3, name="other.onnx")
    start = "import onnxruntime; onnxruntime.InferenceSession('{}.onnx')"
    hit = start.format("model")
    run_events(tmp_path, "-c", hit)
    nested = [
        "-m",
        "graphkey",
        "run",
        "--summary",
        "--",
        sys.executable,
        "-c",
        start.format("other"),
    ]
    lacking = ["-c", "import sys; sys.modules['graphkey'] = None; " + hit]
    for child, status in ((["-c", hit], 0), (nested, 1), (lacking, 1)):
        code = (
            f"{hit}; import subprocess, sys; subprocess.run([sys.executable, *{child}], check=True)"
        )
        done = cli("run", "--strict", "--", sys.executable, "-c", code, cwd=tmp_path)
        assert (done.returncode, "not a hit" in done.stderr) == (status, bool(status)), done.stderr


@pytest.mark.parametrize("started_before", [False, True])
@pytest.mark.parametrize(
    ("runtime", "answer"),
    [
        ("onnxruntime", "onnxruntime.InferenceSession(path).run(None, x)"),
        ("openvino", "openvino.Core().compile_model(path, 'CPU')(x)"),
    ],
    ids=["onnxruntime", "openvino"],
)
def test_a_program_that_can_import_nothing_more_still_starts(
    runtime, answer, started_before, tmp_path
):
    """As a daemon after `chroot`."""
    pytest.importorskip(runtime)
    first, second = (save_scaler(tmp_path, n, name=f"{n}.onnx") for n in (2, 3))
    graphkey.Cache().compile(first, runtime)
    code = f"""
        import sys, graphkey, numpy, {runtime}
        graphkey.install()
        graphkey.subscribe(lambda event: print(event.outcome))
        x = dict(x=numpy.ones((1, 512), "f"))
        start = lambda path: print({answer}[0][0, 0])
        if {started_before}: start(sys.argv[1])
        sys.meta_path.clear()
        start(sys.argv[2])"""
    printed = python(code, first, second).stdout.split()
    assert printed == ["hit", "2.0"] * started_before + ["bypass", "3.0"]


def test_a_program_is_recorded_and_warmed_without_the_extra_for_model_files(tmp_path):
    pytest.importorskip("tvm_ffi")
    hidden = ["onnx", "onnx_ir", "ml_dtypes", "google", "torch"]
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({hidden}))"
    )
    (tmp_path / "a.c").write_text("int a;")
    env = {
        "PYTHONPATH": str(tmp_path),
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
    }
    code = "import tvm_ffi.cpp; tvm_ffi.cpp.build('a', sources=['a.c'], build_directory='build')"
    run_events(tmp_path, "-c", code, flags=["--record", "warm.toml"], env=env)
    env["GRAPHKEY_DIR"] = str(tmp_path / "new")
    assert cli("warm", tmp_path / "warm.toml", env=env).returncode == 0
    assert outcomes(run_events(tmp_path, "-c", code, env=env)[1]) == ["hit"]
    assert "graphkey[models]" in cli("hash", save_scaler(tmp_path), env=env).stderr
