import os
import signal
import sys

import pytest

from tests.support.models import save_scaler
from tests.support.processes import ROOT, cli, error_line, finish, python, spawn

MODES = pytest.mark.parametrize("flags", [[], ["--summary"]], ids=["exec", "summary"])
APP = """
import multiprocessing, subprocess, sys
from onnxruntime import SessionOptions
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

class Mine(InferenceSession):
    def __init__(self, path):
        options = SessionOptions()
        options.add_free_dimension_override_by_name("batch", 3)
        super().__init__(path, sess_options=options)

def start():
    assert Mine(sys.argv[1]).get_inputs()[0].shape == [3, 512]

if __name__ == "__main__":
    start()
    for method in ("spawn", "fork"):
        child = multiprocessing.get_context(method).Process(target=start)
        child.start()
        child.join()
    subprocess.run([sys.executable, "-c", "import onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1])", sys.argv[1]])
"""


def test_subclasses_options_and_children_go_through_the_cache(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    command = ["run", "--summary", "--", sys.executable, tmp_path / "app.py", save_scaler(tmp_path)]
    assert cli(*command).stderr.startswith("graphkey: 2 hits, 2 misses, 0 bypasses; saved ")
    assert cli(*command).stderr.startswith("graphkey: 4 hits, 0 misses, 0 bypasses; saved ")


@pytest.mark.parametrize(
    "opening",
    [
        "import onnxruntime, graphkey; graphkey.install()",
        "import graphkey; graphkey.install(); graphkey.install(); import onnxruntime; graphkey.install()",
        "import graphkey; graphkey.install(); graphkey.InferenceSession; import onnxruntime",
        "import graphkey; graphkey.install(); graphkey.Cache().explain(sys.argv[1]); import onnxruntime",
    ],
)
def test_install_works_in_any_order_of_imports(opening, tmp_path):
    code = f"""import sys; {opening}
print([onnxruntime.InferenceSession(sys.argv[1], onnxruntime.SessionOptions()).cache_result.outcome for _ in "12"])"""
    done = python(code, save_scaler(tmp_path))
    assert (done.stdout, done.stderr) == ("['miss', 'hit']\n", "")


@MODES
def test_arguments_streams_and_status_pass_through(flags):
    code = "import sys; print(sys.argv[1:], input()); sys.exit(7)"
    done = cli(
        "run",
        *flags,
        "--",
        sys.executable,
        "-c",
        code,
        "--summary",
        "a b",
        "$HOME",
        stdin="typed\n",
    )
    assert (done.returncode, done.stdout) == (7, "['--summary', 'a b', '$HOME'] typed\n")


@MODES
@pytest.mark.parametrize("handled", [True, False])
def test_signals_pass_through(flags, handled):
    handler = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(9)); " if handled else ""
    code = f"import signal, sys, time; {handler}time.sleep(0.3); print(flush=True); time.sleep(60)"
    process = spawn("-m", "graphkey", "run", *flags, sys.executable, "-c", code)
    process.stdout.readline()
    process.terminate()
    assert finish(process).returncode == (9 if handled else -signal.SIGTERM)


def test_an_existing_sitecustomize_runs_and_nothing_is_imported_needlessly(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    code = "import sys, sitecustomize; print(sitecustomize.MINE, {'onnxruntime', 'graphkey'} & set(sys.modules))"
    done = cli("run", "--", sys.executable, "-c", code, env={"PYTHONPATH": str(tmp_path)})
    assert (done.stdout, done.stderr) == ("True set()\n", "")


def test_a_python_without_graphkey_runs_uncached_and_says_so(tmp_path):
    code = "import sys; sys.modules['graphkey'] = None; import onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
    done = cli("run", "--", sys.executable, "-c", code, save_scaler(tmp_path))
    assert done.returncode == 0
    assert done.stderr.startswith("graphkey: not caching in ")


def test_a_missing_program_is_named():
    assert "no-such-program" in error_line(cli("run", "--", "no-such-program"))


@pytest.mark.real_models
@pytest.mark.parametrize(("client", "sessions"), [("piper", 1), ("fastembed", 1), ("rapidocr", 3)])
def test_a_real_client_gives_the_same_answer_from_the_cache(client, sessions):
    pytest.importorskip(client)
    from benchmarks.client_programs import arguments_for

    program = [os.fspath(ROOT / "benchmarks" / "client_programs.py"), *arguments_for(client)]
    plain = finish(spawn(*program))
    assert plain.returncode == 0, plain.stderr
    for hits in (0, sessions):
        done = cli("run", "--summary", "--", sys.executable, *program)
        assert done.stdout == plain.stdout
        assert done.stderr.splitlines()[-1].startswith(f"graphkey: {hits} hit")
