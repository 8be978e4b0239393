"""Runs the commands of docs/deploying.md: as root, then as another user, with gunicorn."""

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
[DOCKERFILE] = re.findall(r"^```dockerfile\n(.*?)^```", PAGE, re.S | re.M)
WORKFLOW, POD = re.findall(r"^```yaml\n(.*?)^```", PAGE, re.S | re.M)
APP = """
import json, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
options.add_free_dimension_override_by_name("batch", 1)
session = onnxruntime.InferenceSession("model.onnx", options, providers=onnxruntime.get_available_providers())

def application(request, respond):
    respond("200 OK", [])
    y = session.run(None, {"x": numpy.ones((1, 512), "f")})[0]
    return [json.dumps([session.cache_result.outcome, session.cache_result.tier, float(y[0, 0])]).encode()]
"""


class Machine:
    """A folder that any user can reach, which stands for / in the recipes."""

    def __init__(self, root):
        self.root, self.prefix, [self.port] = root, [], free_ports()
        self.places = {
            "/opt/graphkey": f"{root}/opt/graphkey",
            "/scratch": f"{root}/scratch",
            "s3://my-bucket/graphkey": f"{root}/bucket",
            "0.0.0.0:8000": f"127.0.0.1:{self.port}",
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

    def local(self, text):
        for theirs, ours in self.places.items():
            text = text.replace(theirs, ours)
        return text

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
        made = Machine(Path(folder))
        made.run('graphkey run --record warm.toml -- python -c "import app"')
        yield made


@needs_another_user
def test_the_image_hits_as_another_user_and_says_why_when_it_does_not(machine):
    for instruction, _, rest in (line.partition(" ") for line in DOCKERFILE.splitlines()):
        if instruction == "ENV":
            machine.env |= dict(pair.split("=") for pair in machine.local(rest).split())
        elif instruction == "USER":
            machine.prefix = as_another_user(machine.root / "mounts", [machine.root / "opt"])
        elif instruction == "RUN" and not rest.startswith("pip "):
            machine.run(smoke_test := rest)
        elif instruction == "CMD":
            assert machine.ask_the_server(json.loads(rest)) == ["hit", "local", 3]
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
    drop = (
        "import logging, os, app; os.setuid(1000); app.onnxruntime.InferenceSession('model.onnx')"
    )
    assert "not a hit" in machine.run(f'graphkey run --strict -- python -c "{drop}"', 1).stderr


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_passes_actionlint(tmp_path):
    (tmp_path / "warm.yml").write_text(WORKFLOW)
    done = subprocess.run(["actionlint", tmp_path / "warm.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
