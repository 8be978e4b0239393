import json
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


@pytest.mark.posix
def test_subclasses_options_and_children_go_through_the_cache(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    command = ["run", "--summary", "--", sys.executable, tmp_path / "app.py", save_scaler(tmp_path)]
    for hits in (2, 4):
        *models, total = cli(*command).stderr.splitlines()
        assert total.startswith(f"graphkey: {hits} hits, {4 - hits} misses, 0 bypasses; saved ")
        assert len(models) == 4
        assert models[-1].startswith(f"graphkey: {command[-1]} (onnxruntime): ")
    assert " hit in " in models[0] and models[0].endswith(": found in the local cache")


SESSION = "import onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1])"


@MODES
def test_the_report_is_written_while_the_program_runs(flags, tmp_path):
    name = "a b.onnx" if os.name == "nt" else "a\n\x1b[2J.onnx"
    report, model = tmp_path / "report.jsonl", save_scaler(tmp_path, name=name)
    code = (
        SESSION
        + "; import os; os.chdir('/'); "
        + SESSION
        + "; print(open(sys.argv[2]).read(), end='')"
    )
    report.write_text("an earlier run")
    done = cli(
        "run",
        *flags,
        "--report",
        report.name,
        sys.executable,
        "-c",
        code,
        model,
        report,
        cwd=tmp_path,
    )
    miss, hit = map(json.loads, done.stdout.splitlines())
    assert (
        list(hit)
        == "model backend outcome reason key tier seconds seconds_saved direct program".split()
    )
    assert (miss["outcome"], miss["tier"], miss["key"]) == ("miss", None, hit["key"])
    assert (hit["model"], hit["backend"], hit["tier"]) == (str(model), "onnxruntime", "local")
    assert "\x1b" not in done.stderr


def test_a_report_that_cannot_be_written_is_an_error(tmp_path):
    done = cli("run", "--report", tmp_path / "missing" / "report", sys.executable)
    assert "cannot be written" in error_line(done)


def test_verbose_logs_the_programs_misses(tmp_path):
    command = ["-v", "run", sys.executable, "-c", SESSION, save_scaler(tmp_path)]
    assert cli(*command).stderr.startswith(f"graphkey: {command[-1]}: miss: no entry")
    assert cli(*command).stderr == ""


def test_what_cannot_be_hooked_is_named(tmp_path):
    assert "not Python" in cli("run", "--summary", sys.executable, "-I", "-c", "pass").stderr
    assert "not Python" not in cli("run", "--summary", sys.executable, "-c", "pass").stderr
    (tmp_path / "onnxruntime_genai.py").touch()

    def said(code):
        return cli("run", "--summary", sys.executable, "-c", code, cwd=tmp_path).stderr.splitlines()

    advice, total = said("import onnxruntime_genai")
    assert "genai_config.json" in advice and total.endswith("not cached: onnxruntime_genai")
    assert len(said("import importlib.util as u; assert u.find_spec('onnxruntime_genai')")) == 1


@pytest.mark.posix
def test_a_plain_run_imports_no_command_line_library():
    done = finish(spawn("-X", "importtime", "-m", "graphkey", "run", "--", "true"))
    assert "graphkey._hooks.launching" in done.stderr and "click" not in done.stderr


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
@pytest.mark.posix
def test_signals_pass_through(flags, handled):
    handler = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(9)); " if handled else ""
    code = f"import signal, sys, time; {handler}time.sleep(0.3); print(flush=True); time.sleep(60)"
    process = spawn("-m", "graphkey", "run", *flags, sys.executable, "-c", code)
    process.stdout.readline()
    process.terminate()
    assert finish(process).returncode == (9 if handled else -signal.SIGTERM)


def test_an_existing_sitecustomize_runs_and_nothing_is_imported_needlessly(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    code = """import sys, sitecustomize
print(sitecustomize.MINE, *sorted(m for m in sys.modules if m.startswith(("onnx", "graphkey"))))"""
    done = cli("run", "--", sys.executable, "-c", code, env={"PYTHONPATH": str(tmp_path)})
    waiting_for_a_runtime = "graphkey graphkey._hooks graphkey._hooks.finder graphkey._version"
    assert (done.stdout, done.stderr) == (f"True {waiting_for_a_runtime}\n", "")


def test_a_python_without_graphkey_runs_uncached_and_says_so(tmp_path):
    code = "import sys; sys.modules['graphkey'] = None; import onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
    done = cli("run", "--", sys.executable, "-c", code, save_scaler(tmp_path))
    assert done.returncode == 0
    assert done.stderr.startswith("graphkey: not caching in ")


def test_a_missing_program_is_named():
    assert "no-such-program" in error_line(cli("run", "--", "no-such-program"))


@pytest.mark.real_models
@pytest.mark.parametrize(
    ("client", "module", "sessions"),
    [
        ("piper", "piper", 1),
        ("fastembed", "fastembed", 1),
        ("rapidocr", "rapidocr", 3),
        ("sentence-transformers", "sentence_transformers", 1),
        ("optimum", "optimum.onnxruntime", 1),
        ("optimum-intel encoder", "optimum.intel", 1),
        ("optimum-intel decoder", "optimum.intel", 1),
    ],
)
def test_a_real_client_gives_the_same_answer_from_the_cache(
    client, module, sessions, tmp_path, monkeypatch
):
    pytest.importorskip(module)
    if client == "sentence-transformers":
        pytest.importorskip("optimum.onnxruntime")  # its way to ONNX
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)
    from benchmarks.programs.clients import arguments_for

    program = [os.fspath(ROOT / "benchmarks" / "programs" / "clients.py"), *arguments_for(client)]
    plain = finish(spawn(*program))
    assert plain.returncode == 0, plain.stderr
    for hits in (0, sessions):
        done = cli("run", "--summary", "--", sys.executable, *program)
        assert done.stdout == plain.stdout
        assert done.stderr.splitlines()[-1].startswith(f"graphkey: {hits} hit")
