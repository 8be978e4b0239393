"""Programs that start their own workers, with nothing but the variable set."""

import json

import pytest

from tests.support.processes import finish, spawn

pytestmark = [pytest.mark.slow, pytest.mark.posix]
COMPILING = """
import json, os, graphkey, numba
def compile_one(folder, number):
    events = []
    graphkey.subscribe(events.append)
    assert numba.njit(lambda x: x * 2)(number) == number * 2
    with open(f"{folder}/{number}.json", "w") as file:
        json.dump([os.getpid(), events[-1].outcome], file)
"""
PROGRAMS = {
    "xdist": (
        """
import pytest
@pytest.mark.parametrize("number", [0, 1])
def test_it(number): compile_one(os.getcwd(), int(os.environ["PYTEST_XDIST_WORKER"][2:]))
""",
        ["-m", "pytest", "-n", "2", "--dist=each", "-k", "0"],
    ),
    "torch": (
        'compile_one(os.getcwd(), int(os.environ["RANK"]))',
        "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2".split(),
    ),
    "ray": (
        """
import ray
ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80_000_000, _temp_dir="/tmp/ray")
task = ray.remote(max_calls=1)(compile_one)
ray.get([task.remote(os.getcwd(), number) for number in (0, 1)])
""",
        [],
    ),
}
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.mark.parametrize("launcher", PROGRAMS)
def test_one_worker_compiles_and_the_other_hits(launcher, tmp_path):
    pytest.importorskip("numba")
    pytest.importorskip(launcher)
    code, arguments = PROGRAMS[launcher]
    (tmp_path / "test_program.py").write_text(COMPILING + code)
    env = ON_LOOPBACK | {"GRAPHKEY_ENABLE": "1"}
    done = finish(spawn(*arguments, "test_program.py", cwd=tmp_path, env=env), timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    workers = dict(json.loads(path.read_text()) for path in tmp_path.glob("*.json"))
    assert sorted(workers.values()) == ["hit", "miss"]
