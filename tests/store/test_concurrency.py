"""Many builders, dead builders and useless locks."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphkey
from graphkey._runtimes.onnxruntime import optimized
from tests.support.models import factor_of, save_scaler
from tests.support.processes import finish, python, report_of, spawn, spawn_start, start


def hooked(target, action):
    """Code that does `action` just before the first call of `target`."""
    module, _, name = target.partition(":")
    return f"""
import os, signal, sys, time, {module} as module
original = module.{name}
def hook(*arguments, **named):
    module.{name} = original
    {action}
    return original(*arguments, **named)
module.{name} = hook
"""


BUILD = "graphkey._runtimes.onnxruntime.optimized:open_session"
# All wait until all have imported, and a build is slow enough for all to meet at it.
TOGETHER = (
    hooked(BUILD, "time.sleep(0.5)") + "print(file=sys.stderr, end='.', flush=True); input()\n"
)


def crowd(path, before="", size=8):
    processes = [spawn_start(path, TOGETHER + before) for _ in range(size)]
    for process in processes:
        assert os.read(process.stderr.fileno(), 1) == b"."
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()
    reports = [report_of(process) for process in processes]
    assert [(report["y"], report["warnings"]) for report in reports] == [([2.0], [])] * size
    return sorted(report["outcome"] for report in reports)


def test_eight_cold_processes_compile_once(tmp_path):
    assert crowd(save_scaler(tmp_path)) == ["hit"] * 7 + ["miss"]


@pytest.mark.parametrize("flock", ["None", "exec('raise OSError(errno.ENOLCK, \"No locks\")')"])
@pytest.mark.posix
def test_results_are_right_with_locks_that_do_nothing_or_fail(flock, tmp_path, cache):
    outcomes = crowd(
        save_scaler(tmp_path), f"import errno, fcntl; fcntl.flock = lambda *_: {flock}\n", 4
    )
    assert outcomes.count("miss") > 1
    assert [entry.problem for entry in cache.verify()] == [None]


@pytest.mark.parametrize(
    "step",
    [
        "graphkey._store.hints:os.replace",
        BUILD,
        "graphkey._store.staging:Staging.share_files",
        "graphkey._store.staging:Staging.files",
        "graphkey._store.staging:Path.rename",
        "graphkey._store.entries:Store.relate",
    ],
)
@pytest.mark.posix
def test_another_process_takes_over_from_a_killed_builder(step, tmp_path, cache_dir, none_is_small):
    path = save_scaler(tmp_path)
    killed = finish(spawn_start(path, hooked(step, "os.kill(os.getpid(), signal.SIGKILL)")))
    assert killed.returncode == -signal.SIGKILL
    report = start(path)
    assert (report["y"], report["warnings"]) == ([2.0], [])
    assert graphkey.InferenceSession(path).cache_result.outcome == "hit"
    assert list(cache_dir.glob("*/staging/*")) == []


def test_the_wait_for_a_stuck_builder_is_bounded(tmp_path):
    path = save_scaler(tmp_path)
    stuck = spawn_start(path, hooked(BUILD, "print(flush=True); time.sleep(600)"))
    try:
        stuck.stdout.readline()
        report = start(path, env={"GRAPHKEY_LOCK_TIMEOUT": "0.2"})
        assert (report["outcome"], report["y"], stuck.poll()) == ("miss", [2.0], None)
    finally:
        stuck.kill()
        finish(stuck)


def test_threads_compile_once(tmp_path):
    path = save_scaler(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(graphkey.InferenceSession, [path] * 8))
    assert sorted(s.cache_result.outcome for s in sessions) == ["hit"] * 7 + ["miss"]
    assert {factor_of(session) for session in sessions} == {2.0}


@pytest.mark.posix
def test_a_child_forked_during_a_build_gets_a_session_and_harms_nobody(tmp_path, cache):
    code = (
        hooked(BUILD, "children.append(os.fork()); children[0] or child()")
        + """
import graphkey
children = []
def child():
    options = graphkey.SessionOptions()
    options.intra_op_num_threads = 1
    print(graphkey.InferenceSession(sys.argv[1], options).cache_result.outcome, flush=True)
    os._exit(0)
outcome = graphkey.InferenceSession(sys.argv[1]).cache_result.outcome
assert os.waitpid(children[0], 0)[1] == 0
print(outcome)"""
    )
    assert python(code, save_scaler(tmp_path)).stdout.split() == ["hit", "miss"]


@pytest.mark.parametrize("memo", ["0", "1"])
@pytest.mark.parametrize("external", [False, True])
def test_a_source_replaced_during_the_compile_is_not_stored(external, memo, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKEY_MEMO", memo)
    path, original = save_scaler(tmp_path, 2.0, external=external), optimized.open_session

    def replace_first(*arguments):
        monkeypatch.setattr(optimized, "open_session", original)
        save_scaler(tmp_path, 3.0, external=external)
        return original(*arguments)

    monkeypatch.setattr(optimized, "open_session", replace_first)
    session = graphkey.InferenceSession(path)
    assert (session.cache_result.outcome, factor_of(session)) == ("bypass", 3.0)
    restored = graphkey.InferenceSession(save_scaler(tmp_path, 2.0, external=external))
    assert (restored.cache_result.outcome, factor_of(restored)) == ("miss", 2.0)


@pytest.mark.parametrize(
    ("builder", "expected"),
    [
        ("time.sleep(4)", "hit"),
        ("max(range(150_000_000))", "hit"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "miss"),
    ],
    ids=["waits for a compiler", "holds the interpreter", "stopped"],
)
@pytest.mark.posix
def test_a_long_compile_is_waited_for_while_it_shows_life(builder, expected, tmp_path):
    path, impatient = (
        save_scaler(tmp_path),
        "import graphkey._store.locks as l; l.SILENCE_SECONDS = 1\n",
    )
    first = spawn_start(path, impatient + hooked(BUILD, f"print(flush=True); {builder}"))
    try:
        first.stdout.readline()
        assert start(path, impatient)["outcome"] == expected
    finally:
        first.kill()
        finish(first)


def test_waiters_do_not_fail_in_turn_after_a_builder_that_could_not_store(tmp_path):
    full = f"""
import errno, graphkey._store.staging as staging
def publish(*_):
    open({str(tmp_path / "builds")!r}, "a").write("x")
    raise OSError(errno.ENOSPC, "No space left on device")
staging.Staging.publish = publish
import logging; logging.getLogger("graphkey").setLevel(logging.ERROR)
"""
    assert (
        crowd(
            save_scaler(tmp_path),
            full.replace("publish(*_):", "publish(*_):\n    time.sleep(2)"),
            4,
        )
        == ["bypass"] * 4
    )
    assert (tmp_path / "builds").read_text() == "x"


def test_one_waiter_takes_over_when_the_builder_dies(tmp_path):
    path = save_scaler(tmp_path)
    builder = spawn_start(path, hooked(BUILD, "print(flush=True); time.sleep(600)"))
    builder.stdout.readline()
    waiting = hooked(
        "graphkey._store.locks:_sign_of_life", "print(file=sys.stderr, end='.', flush=True)"
    )
    waiters = [spawn_start(path, waiting) for _ in range(3)]
    assert [os.read(waiter.stderr.fileno(), 1) for waiter in waiters] == [b"."] * 3
    builder.kill()
    finish(builder)
    assert sorted(report_of(waiter)["outcome"] for waiter in waiters) == ["hit", "hit", "miss"]


NESTED = """
import os, sys, time
from graphkey import plugin
class Outer(plugin.Job):
    subject = plugin.Subject("outer", "test")
    def __init__(self, name, inner): self.name, self.inner = name, inner
    def key(self): return plugin.Key({"name": self.name})
    def load(self, entry): return self.name
    def build(self, draft):
        open(self.name, "w").close()
        while self.inner and not os.path.exists(self.inner): time.sleep(0.01)
        return self.inner and start(self.inner, None)
start = lambda *names: plugin.intercept(lambda: Outer(*names), lambda: names[0], Outer.subject)
start(*sys.argv[1:])
"""


def test_builders_that_wait_for_each_other_in_a_circle_go_on(tmp_path):
    circle = [spawn("-c", NESTED, *names, cwd=tmp_path) for names in ("ab", "bc", "ca")]
    assert [finish(each, timeout=50).returncode for each in circle] == [0, 0, 0]
