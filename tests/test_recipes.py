"""Runs the commands of docs/deploying.md and examples/service: as root, then as another user."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.support.models import save_scaler
from tests.support.processes import ROOT
from tests.support.servers import free_ports
from tests.support.users import as_another_user, needs_another_user

PAGE = (ROOT / "docs" / "deploying.md").read_text(encoding="utf-8")
SERVICE = ROOT / "examples" / "service"
WITH_THE_ACTION, WORKFLOW, POD = re.findall(r"^```yaml\n(.*?)^```", PAGE, re.S | re.M)
APP = """
import fastapi, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
options.add_free_dimension_override_by_name("batch", 1)
session = onnxruntime.InferenceSession("model.onnx", options, providers=onnxruntime.get_available_providers())

app = fastapi.FastAPI()

@app.get("/")
def answer():
    y = session.run(None, {"x": numpy.ones((1, 512), "f")})[0]
    return [session.cache_result.outcome, session.cache_result.tier, float(y[0, 0])]
"""


class Machine:
    """A folder that any user can reach, which stands for / in the recipes."""

    def __init__(self, root):
        self.root, self.prefix, [self.port] = root, [], free_ports()
        self.places = {
            "/opt/graphkey": f"{root}/opt/graphkey",
            "/scratch": f"{root}/scratch",
            "s3://my-bucket/graphkey": f"{root}/bucket",
            "0.0.0.0": "127.0.0.1",
            "8000": str(self.port),
        }
        path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        self.env = {
            n: v for n, v in os.environ.items() if not n.startswith(("GRAPHKEY_", "PYTHONPATH"))
        }
        self.env |= {
            "PATH": path,
            "TMPDIR": f"{root}/tmp",
            "HOME": f"{root}/tmp",
            "GRAPHKEY_DIR": f"{root}/home",
        }
        for name in ("tmp", "scratch"):
            (root / name).mkdir()
            (root / name).chmod(0o1777)
        (root / "opt").mkdir()
        save_scaler(root / "app", 3)
        (root / "app" / "app.py").write_text(APP)
        shutil.copy(SERVICE / "start_once.py", root / "app")

    def local(self, text):
        pattern = "|".join(map(re.escape, self.places))
        return re.sub(pattern, lambda found: self.places[found[0]], text)

    def lose_the_compiler(self):
        (tools := self.root / "tools").mkdir()
        for name in ("sh", "mount", "mkdir", "unshare", "setpriv", "taskset"):
            (tools / name).symlink_to(shutil.which(name))
        self.env["PATH"] = f"{os.path.dirname(sys.executable)}:{tools}"
        self.env["TORCHINDUCTOR_CACHE_DIR"] = f"{self.root}/tmp/another"

    def build_the_image(self, cores):
        """Gives its last check and its command. Packages are here already, and so are its files."""
        stages = 0
        for line in (SERVICE / "Dockerfile").read_text().splitlines():
            instruction, _, rest = line.partition(" ")
            if instruction == "FROM" and (stages := stages + 1) == 3:
                self.lose_the_compiler()
            if instruction == "FROM" and stages > 1:
                self.env["OMP_NUM_THREADS"] = self.env["MKL_NUM_THREADS"] = str(cores[stages - 2])
            elif instruction == "ENV":
                self.env |= dict(pair.split("=") for pair in self.local(rest).split())
            elif instruction == "USER":
                self.prefix = as_another_user(self.root / "mounts", [self.root / "opt"])
            elif instruction == "RUN" and rest.startswith(("graphkey", "chmod")):
                self.run(check := rest)
        return check, json.loads(rest)

    def run(self, line, status=0):
        command = [*self.prefix, "sh", "-ec", self.local(line)]
        done = subprocess.run(
            command, cwd=self.root / "app", env=self.env, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def ask_the_server(self, words):
        command = [*self.prefix, *map(self.local, words)]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with subprocess.Popen(command, cwd=self.root / "app", env=self.env) as server:
            try:
                for _ in range(600):
                    try:
                        return json.load(opener.open(f"http://127.0.0.1:{self.port}", timeout=60))
                    except OSError:
                        assert server.poll() is None
                        time.sleep(0.1)
            finally:
                server.terminate()


@pytest.fixture
def machine():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Machine(Path(folder))


@pytest.fixture
def service(machine):
    pytest.importorskip("torch")
    shutil.copy(SERVICE / "app.py", machine.root / "app")
    return machine


@pytest.mark.slow
@needs_another_user
def test_the_example_starts_with_no_compiler_no_trace_and_other_cores(service):
    plain = service.run("TORCHDYNAMO_DISABLE=1 python start_once.py").stdout
    _, command = service.build_the_image(cores=(1, 2))
    assert service.ask_the_server(command) == pytest.approx(eval(plain), abs=1e-5)
    assert "every start was a hit" in service.run("graphkey explain --program uvicorn").stdout

    died = service.run("GRAPHKEY_TARGET=native graphkey run --summary python start_once.py", 1)
    assert "failed to compile after a miss" in died.stderr


@pytest.mark.slow
def test_what_is_recorded_for_this_cpu_can_be_warmed_for_any(service):
    service.run("graphkey run --direct --record warm.toml -- python start_once.py")
    service.env |= {"GRAPHKEY_DIR": f"{service.root}/other", "GRAPHKEY_TARGET": "portable"}
    table = service.run("graphkey warm warm.toml").stdout
    names = {line.split("  ")[0] for line in table.splitlines()[1:-1]}
    assert names == {"the graph of Sequential", "the trace of Sequential"}
    service.lose_the_compiler()
    service.run("OMP_NUM_THREADS=1 graphkey run --direct --strict -- python start_once.py")
    listed = service.run("graphkey cache ls").stdout
    assert max(map(len, (table + listed).splitlines())) <= 120
    assert "Sequential" in listed.splitlines()[1]


@needs_another_user
def test_the_image_hits_as_another_user_and_says_why_when_it_does_not(machine):
    smoke_test, command = machine.build_the_image(cores=(1, 1))
    assert machine.ask_the_server(command) == ["hit", "local", 3]
    [model] = json.loads(machine.run("graphkey cache stats --json").stdout)["models"]
    assert (model["hits"] >= 2, model["misses"]) == (True, 1)

    save_scaler(machine.root / "app", 4)
    assert (
        "read-only, and misses: same architecture, other weights"
        in machine.run(smoke_test, 1).stderr
    )
    assert json.loads(machine.run("graphkey cache stats --json").stdout)["bypass_reasons"] == {
        "read-only": 1
    }
    (machine.root / "opt" / "graphkey").chmod(0o700)
    assert "Run `chmod -R a+rX" in machine.run(smoke_test, 1).stderr


@needs_another_user
def test_pods_fetch_what_the_workflow_built(machine):
    machine.run("graphkey run --record warm.toml -- python start_once.py")
    machine.run("graphkey keygen -o ../ci.key")
    private, public = ((machine.root / name).read_text() for name in ("ci.key", "ci.pub"))
    machine.places |= {
        "${{ secrets.GRAPHKEY_SIGNING_KEY }}": private,
        "<the text of ci.pub>": public,
    }
    job, bare = yaml.safe_load(WORKFLOW)["jobs"]["warm"], machine.env
    machine.env = bare | {name: machine.local(value) for name, value in job["env"].items()}
    for step in job["steps"]:
        if step.get("run", "pip ").split()[0] != "pip":
            machine.run(step["run"])
    machine.run(f"chmod -R a+rX {machine.root}/bucket")  # in place of the bucket's policy

    [container] = yaml.safe_load(POD)["spec"]["containers"]
    machine.env = bare | {each["name"]: machine.local(each["value"]) for each in container["env"]}
    machine.prefix = as_another_user(machine.root / "mounts")
    assert machine.ask_the_server(container["command"])[::2] == ["hit", 3]
    assert json.loads(machine.run("graphkey cache stats --json").stdout)["misses"] == 0


@needs_another_user
def test_workers_that_drop_their_privileges_are_still_checked(machine):
    machine.run("graphkey run -- python start_once.py")
    drop = (
        "import logging, os, app; os.setuid(1000); app.onnxruntime.InferenceSession('model.onnx')"
    )
    assert "not a hit" in machine.run(f'graphkey run --strict -- python -c "{drop}"', 1).stderr


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pytest.mark.parametrize("workflow", [WORKFLOW, WITH_THE_ACTION], ids=["remote", "action"])
def test_the_workflows_pass_actionlint(workflow, tmp_path):
    """It checks an action too, if that is in the repository."""
    (folder := tmp_path / ".github" / "workflows").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    (folder / "job.yml").write_text(re.sub(r"OWNER/graphkey@\S+", "./", workflow))
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
