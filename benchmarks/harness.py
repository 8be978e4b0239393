"""Times contenders in turn, each in a process of its own, and keeps their peak memory."""

import json
import os
import statistics
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass, field

# Waits for a line, runs `before` untimed and `timed` timed, and answers with the seconds.
_RUNNER = """
import json, os, sys, time
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
setup, before, timed = (compile(code, "<contender>", "exec") for code in json.loads(sys.argv[1]))
scope = {}
exec(setup, scope)
while sys.stdin.readline():
    exec(before, scope)
    began = time.perf_counter()
    exec(timed, scope)
    seconds = time.perf_counter() - began
    scope.pop("kept", None)  # what `timed` made is freed outside the clock
    print(seconds, file=answers, flush=True)
"""


@dataclass
class Contender:
    name: str
    env: dict = field(default_factory=dict, kw_only=True)
    seconds: list = field(default_factory=list, kw_only=True)
    peak_bytes: int = field(default=0, kw_only=True)

    @property
    def median(self):
        return statistics.median(self.seconds)

    def finish(self):
        pass

    def _reap(self, process):
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            raise RuntimeError(f"{self.name} failed")
        unit = 1 if sys.platform == "darwin" else 1024
        self.peak_bytes = max(self.peak_bytes, usage.ru_maxrss * unit)


@dataclass
class Call(Contender):
    """Code in a process that is already running."""

    setup: str
    timed: str
    before: str = ""
    process: subprocess.Popen | None = None

    def once(self):
        if self.process is None:
            code = json.dumps([textwrap.dedent(c) for c in (self.setup, self.before, self.timed)])
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [sys.executable, "-c", _RUNNER, code]
            self.process = subprocess.Popen(command, env=os.environ | self.env, **pipes)
        print(file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def finish(self):
        self.process.stdin.close()
        self._reap(self.process)


@dataclass
class FirstCall(Call):
    """As `Call`, in a new process each round, whose allocator has no memory to hand out again."""

    def once(self):
        seconds = super().once()
        super().finish()
        self.process = None
        return seconds

    def finish(self):
        pass


@dataclass
class Program(Contender):
    """A whole Python process, from its start to its exit."""

    arguments: list
    before: Callable = lambda: None

    def once(self):
        self.before()
        began = time.perf_counter()
        command = [sys.executable, *map(str, self.arguments)]
        self._reap(subprocess.Popen(command, env=os.environ | self.env, stdout=subprocess.DEVNULL))
        return time.perf_counter() - began


@dataclass
class Script(Program):
    """A program that prints JSON. Indexed by one of the times in it, it is a contender for that."""

    printed: list = field(default_factory=list, kw_only=True)

    def once(self):
        self.before()
        began, command = time.perf_counter(), [sys.executable, *map(str, self.arguments)]
        process = subprocess.Popen(command, env=os.environ | self.env, stdout=subprocess.PIPE)
        self._reap(process)
        self.printed.append(json.loads(process.stdout.read()))
        return time.perf_counter() - began

    def __getitem__(self, part):
        seconds = [each[part] for each in self.printed[-len(self.seconds) :]]  # less the warm-up
        return Contender(self.name, seconds=seconds, peak_bytes=self.peak_bytes)


@dataclass
class Amount(Contender):
    """Bytes of disk, traffic or memory. They are kept where the others keep their seconds."""

    size: int

    def __post_init__(self):
        self.seconds = [self.size]


def race(*contenders, rounds, warm_up=1):
    for number in range(-warm_up, rounds):
        # Each goes first as often as the others, as going first is not free.
        shift = number % len(contenders)
        for contender in contenders[shift:] + contenders[:shift]:
            seconds = contender.once()
            if number >= 0:
                contender.seconds.append(seconds)
    for contender in contenders:
        contender.finish()
    return contenders


@dataclass
class Row:
    """`most` is the highest ratio of our time or size to the best peer's that meets the target."""

    title: str
    ours: Contender
    peers: list
    most: float | None = None
    either_way: bool = False  # for an estimate, which may be too low as well

    @property
    def peer(self):
        return min(self.peers, key=lambda peer: peer.median)

    @property
    def met(self):
        return max(self.ratio, self.either_way / self.ratio) <= self.most

    @property
    def ratio(self):
        """Round by round, which cancels a machine's slow and fast spells."""
        if len(self.ours.seconds) != len(self.peer.seconds):
            return self.ours.median / self.peer.median
        pairs = zip(self.ours.seconds, self.peer.seconds, strict=True)
        return statistics.median(ours / theirs for ours, theirs in pairs)


@dataclass
class Start:
    """A whole program's times, for the manual. A way that it does not have is None."""

    title: str
    cold: Contender
    own: Contender | None  # the runtime's own cache, warm
    local: Contender
    fetched: Contender | None = None  # on a new machine


def in_child(code, *arguments):
    """What needs memory is done elsewhere, as a child's peak memory starts from its parent's."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
