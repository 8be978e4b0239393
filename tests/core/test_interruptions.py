"""Signals that arrive during a start."""

import pytest

from tests.support.processes import finish, python, spawn

pytestmark = pytest.mark.posix
# Raises a signal at each line of graphkey's that a start runs, one start for each.
EACH_LINE = """
import itertools, os, signal, sys, threading, graphkey
from graphkey import plugin
folder = os.path.dirname(graphkey.__file__)
class Small(plugin.Job):
    subject = plugin.Subject("small", "test")
    def __init__(self, n): self.n = n
    def key(self): return plugin.Key({"n": str(self.n)})
    def build(self, draft): return 1
    def load(self, entry): return 1
def handler(*_): raise eval(sys.argv[1])("mine")
signal.signal(signal.SIGALRM, handler)
start = lambda n: plugin.intercept(lambda: Small(n), lambda: 1, Small.subject)
start(-1), start(-1)
def interrupted(n, at):
    left = itertools.count(at, -1)
    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_filename.startswith(folder) and not next(left):
            signal.raise_signal(signal.SIGALRM)
        return trace
    sys.settrace(trace)
    try: start(n)
    except BaseException as error: return repr(error)
    finally: sys.settrace(None)
    return "swallowed" if next(left) < 0 else None
seen = set()
for is_a_hit in (True, False):
    for at in itertools.count(0, 7):
        if not (how := interrupted(-1 if is_a_hit else at, at)): break
        seen.add(how)
print(seen, [each for each in threading.enumerate() if not each.daemon] == [threading.main_thread()])
"""


@pytest.mark.parametrize("kind", ["TimeoutError", "ValueError", "KeyboardInterrupt"])
def test_what_a_handler_raises_reaches_the_program_and_the_exit_is_free(kind):
    done = finish(spawn("-c", EACH_LINE, kind, env={"GRAPHKEY_LOCK_TIMEOUT": "1s"}), timeout=200)
    assert (done.stdout, done.returncode) == (f"""{{"{kind}('mine')"}} True\n""", 0), done.stderr


def test_a_handler_is_the_programs_again_afterwards_with_its_flags():
    code = """
        import ctypes, signal
        from graphkey import plugin
        def state():
            ctypes.CDLL(None).sigaction(signal.SIGUSR1, None, action := ctypes.create_string_buffer(512))
            return signal.getsignal(signal.SIGUSR1), action.raw[:16], action.raw[136:140]
        signal.signal(signal.SIGUSR1, print), signal.siginterrupt(signal.SIGUSR1, False)
        before = state()
        plugin.intercept(lambda: 1 / 0, int, plugin.Subject("odd", "toy"))
        print(state() == before)"""
    assert python(code).stdout == "True\n"
