"""Notes whose code runs while a library compiles. It catches what no walk knew to look for."""

import _lsprof
import collections
import contextlib
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from graphkey._base.errors import Cause, UncacheableError
from graphkey._identity.code import is_pythons_file
from graphkey._identity.installed import is_installed

T = TypeVar("T")
# It gets whether the code ran only as an aside, and gives whether it would count otherwise.
Note = Callable[[types.CodeType, bool], bool]
# No compile depends on what an installed package does inside an import, a log or a warning.
_ASIDES = ("Logger.handle", "_showwarnmsg", "_showwarnmsg_impl", "finalize.__call__")


class _Thread(threading.local):
    watch: "_Profile | _Monitor | None" = None


_thread = _Thread()


def watched(call: Callable[[], T], note: Note) -> T:
    """By its end, `note` has had all the code that ran on this thread.

    Raises UncacheableError at once if other tools leave no way to watch.
    """
    with paused():
        watch = _thread.watch = _Monitor(note) if hasattr(sys, "monitoring") else _Profile(note)
        try:
            watch.start()
            return call()
        finally:
            _thread.watch = None
            watch.stop()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For graphkey's own work inside a compile."""
    if (watch := _thread.watch) is None:
        yield
        return
    watch.stop()
    _thread.watch = None
    try:
        yield
    finally:
        _thread.watch = watch
        watch.start()


def is_possible() -> bool:
    return hasattr(sys, "monitoring") or _thread.watch is not None or sys.getprofile() is None


def forget() -> None:
    """The next watch tells of code again that an earlier one has told of."""
    _Monitor._last_note = None


def _begins_an_aside(code: types.CodeType) -> bool:
    file = code.co_filename
    if code.co_qualname in _ASIDES:
        return is_pythons_file(file)
    return file.startswith("<frozen importlib") or (
        code.co_name == "<module>" and is_installed(file)
    )


class _Profile:
    """For Python 3.11, where the profiler is the fastest way to hear of each call."""

    def __init__(self, note: Note) -> None:
        if sys.getprofile() is not None:
            raise UncacheableError("a profiler is watching this thread", Cause.STATE)
        self._note = note
        self._profiler: Any = _lsprof.Profiler(builtins=False)

    def start(self) -> None:
        self._profiler.enable(builtins=False)

    def stop(self) -> None:
        self._profiler.disable()
        entries = self._profiler.getstats()
        self._profiler.clear()
        needed = _reached_without_an_aside(entries)
        for entry in entries:
            self._note(entry.code, id(entry.code) not in needed)


def _reached_without_an_aside(entries: list[Any]) -> set[int]:
    by_code = {id(entry.code): entry for entry in entries}
    calls_inside = collections.Counter[int]()
    for entry in entries:
        for call in entry.calls or ():
            calls_inside[id(call.code)] += call.callcount
    waiting = [code for code, entry in by_code.items() if entry.callcount > calls_inside[code]]
    reached, reached_asides = set(waiting), set()
    for code in waiting:
        entry = by_code[code]
        if _begins_an_aside(entry.code):
            reached_asides.add(code)
        elif entry.calls:
            callees = {id(call.code) for call in entry.calls} - reached
            reached |= callees
            waiting += filter(by_code.__contains__, callees)
    return reached - reached_asides


class _Monitor:
    """From Python 3.12 on. Code is told of once, and then runs at its full speed."""

    _lock = threading.Lock()
    _tool: int | None = None
    _users = 0
    _last_note: Note | None = None

    def __init__(self, note: Note) -> None:
        self.note = note
        self._monitoring: Any = vars(sys)["monitoring"]
        if _Monitor._tool is None:
            _Monitor._tool = self._free_tool()

    def start(self) -> None:
        with self._lock:
            if _Monitor._last_note != self.note:  # it has not heard of what another was told
                self._monitoring.restart_events()
            _Monitor._last_note = self.note
            _Monitor._users += 1
            self._monitoring.set_events(self._tool, self._monitoring.events.PY_START)

    def stop(self) -> None:
        with self._lock:
            _Monitor._users -= 1
            if not _Monitor._users:
                self._monitoring.set_events(self._tool, 0)

    def _free_tool(self) -> int:
        monitoring = self._monitoring
        for tool in (4, 3):  # the others are meant for debuggers, coverage and profilers
            if monitoring.get_tool(tool) is None:
                monitoring.use_tool_id(tool, "graphkey")
                monitoring.register_callback(tool, monitoring.events.PY_START, _on_start)
                return tool
        raise UncacheableError("other tools are watching this process", Cause.STATE)


def _on_start(code: types.CodeType, offset: int) -> Any:
    if not isinstance(watch := _thread.watch, _Monitor):
        return None
    # Python's and the library's code is of no interest, however it is called.
    is_an_aside = watch.note(code, True) and _is_in_an_aside(sys._getframe(1))
    if not is_an_aside:
        watch.note(code, False)
    is_alone = watch.note == _Monitor._last_note
    return vars(sys)["monitoring"].DISABLE if is_alone and not is_an_aside else None


def _is_in_an_aside(frame: types.FrameType | None) -> bool:
    while frame and frame.f_code is not watched.__code__:
        if _begins_an_aside(frame.f_code):
            return True
        frame = frame.f_back
    return False
