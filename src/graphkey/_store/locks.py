"""Locks that keep two processes from compiling one model. They save work and nothing else."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType

from graphkey._base.digest import hex_digest
from graphkey._base.errors import StoreError
from graphkey._base.locking import try_lock, unlock
from graphkey._base.threads import meanwhile
from graphkey._store.directory import set_mode
from graphkey._store.entries import Store
from graphkey._store.scratch import process_space

_POLL_SECONDS = 0.02
# A builder that shows no sign of life for this long is not waited for.
SILENCE_SECONDS = 60.0
_BEAT_SECONDS, _BEATS_STUCK = 0.5, 4
Stuck = Callable[[FrameType], bool]


class _Thread(threading.local):
    pulses: tuple[Path, ...] = ()  # of the locks that it has


_thread = _Thread()
if hasattr(os, "register_at_fork"):  # a child has none of its parent's
    os.register_at_fork(after_in_child=lambda: setattr(_thread, "pulses", ()))


@contextlib.contextmanager
def building(store: Store, digest: str, timeout: float, needs_them: Stuck) -> Iterator[bool]:
    """Wait until the lock is ours, the entry is there, locks prove useless, or time is up.

    Gives True if the builder that was waited for ended by its own will. If that left no entry, the
    next one would fail too, and the waiters must not try in turn. They are let go as soon as
    `needs_them` says so of the builder's innermost frame.
    """
    gave_up = False
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, StoreError):
            lock = stack.enter_context(store.directory.open("locks", digest)).fileno()
            stack.callback(unlock, lock)
            pulse = _pulse(store, digest)
            held, waited = _wait(store, lock, digest, timeout)
            gave_up = held and waited and not pulse.exists()
            if gave_up:
                unlock(lock)
            elif held:
                stack.enter_context(_beating(pulse, store.directory.file_mode(), lock, needs_them))
        yield gave_up


def _pulse(store: Store, digest: str) -> Path:
    """Its builder's file: who that is, and the key of any lock that it is waiting for in turn."""
    return Path(store.directory.path("locks", hex_digest(f"builder {digest}".encode())))


def _wait(store: Store, lock: int, digest: str, timeout: float) -> tuple[bool, bool]:
    """Returns whether the lock is ours, and whether somebody else had it."""
    began = changed = time.monotonic()
    waited, last_sign = False, None
    try:
        # A forked child can keep a lock alive after its builder is done, hence the look for that.
        while not store.has(digest):
            if try_lock(lock):
                return True, waited
            if not waited:
                _tell_of_waiting(digest)
            waited, now = True, time.monotonic()
            if (sign := _sign_of_life(_pulse(store, digest))) != last_sign:
                last_sign, changed = sign, now
            is_too_long = now - began > timeout or now - changed > SILENCE_SECONDS
            if is_too_long or _waits_for_us(store, digest):
                break
            time.sleep(_POLL_SECONDS)
        return False, waited
    finally:
        if waited:
            _tell_of_waiting("")


def _tell_of_waiting(digest: str) -> None:
    for pulse in _thread.pulses:
        _write(pulse, digest)


def _write(pulse: Path, awaited: str) -> None:
    with contextlib.suppress(OSError):
        pulse.write_text(f"{process_space()} {os.getpid()} {awaited}", encoding="ascii")


def _waits_for_us(store: Store, digest: str) -> bool:
    """Whether its builder, or one for whom that waits, wants a lock that this thread has."""
    seen = set()
    while _thread.pulses and digest not in seen:
        seen.add(digest)
        if (pulse := _pulse(store, digest)) in _thread.pulses:
            return True
        with contextlib.suppress(OSError, ValueError):
            _, _, digest = pulse.read_text("ascii").split()
    return False


def _sign_of_life(pulse: Path) -> list[object]:
    """A compiler that holds the interpreter's lock stops the pulse, but not its CPU time."""
    sign: list[object] = []
    with contextlib.suppress(OSError, ValueError):
        sign.append(pulse.stat().st_mtime_ns)
        space, process, *_ = pulse.read_bytes().split()
        if space.decode() == process_space():
            sign += (
                Path(f"/proc/{int(process)}/stat").read_bytes().rpartition(b")")[2].split()[11:15]
            )
    return sign


@contextlib.contextmanager
def _beating(pulse: Path, mode: int, lock: int, needs_them: Stuck) -> Iterator[None]:
    """The file is touched while the builder lives, and stays behind only if it dies."""
    builder, outer = threading.get_ident(), _thread.pulses

    def beat(ended: threading.Event) -> None:
        stuck = 0
        while not ended.wait(min(_BEAT_SECONDS, SILENCE_SECONDS / 10)):
            stuck = stuck + 1 if needs_them(sys._current_frames()[builder]) else 0
            if stuck > _BEATS_STUCK:
                unlock(lock)
            with contextlib.suppress(OSError):
                os.utime(pulse)

    try:
        _thread.pulses = (*outer, pulse)
        with contextlib.suppress(OSError):
            pulse.touch(mode)
            set_mode(pulse, mode)
        _write(pulse, "")
        with meanwhile(beat, "graphkey-pulse"):
            yield
    finally:
        _thread.pulses = outer
        with contextlib.suppress(OSError):
            pulse.unlink()
