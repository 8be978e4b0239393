"""A compile that goes around graphkey's cache, and must not get stale code from Numba's own.

Where the program asks for Numba's cache, the code is kept in that folder, in a file of graphkey's.
It is used only under a *rough key*: all that can be read of what the function reaches, and the
content of the program's source for the rest.
"""

import contextlib
import os
import pickle
import types
from pathlib import Path
from typing import Any

from numba.core import serialize
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target

from graphkey._runtimes.numba import classes, compiled, extensions, history, key
from graphkey._runtimes.numba.history import Call, Overload
from graphkey._runtimes.numba.library import OWN_FOLDERS, RUNTIME
from graphkey._runtimes.numba.reading import Reading
from graphkey._runtimes.numba.request import Request, StandIn
from graphkey.plugin import Cause, UncacheableError, hex_digest, program_name, whole_file
from graphkey.plugin.code import NATIVE_FUNCTIONS, Opened, is_installed, loaded_source, looking

_KNOWN_BY_SOURCE = (types.FunctionType, types.ModuleType, type, *NATIVE_FUNCTIONS)


def compile_around(request: Request) -> Any:
    if (kept := kept_for(request)) is None:
        with contextlib.suppress(Exception):  # so that a caller's key can tell what changes later
            _RoughReading().of(request.how, request.types)
    stand_in = StandIn(kept.load) if kept else StandIn()
    # If it fails it leaves no code, and Numba may go on.
    value = RUNTIME.dependencies.watch_a_bypass(lambda: request.called_with(stand_in))
    history.uncached.add(request.function)
    made = stand_in.made or (kept and kept.loaded)
    if stand_in.made:
        history.settings_used.add(key.settings_digest())
    if made:
        call = Call.of(request.owner, request.sig)
        history.note_compiled(Overload(call, key.settings_digest()), made)
    if kept and stand_in.made:
        kept.save(made)
    return value


def kept_for(request: Request) -> "Kept | None":
    """None unless the program asks for Numba's cache, and there is a rough key."""
    with contextlib.suppress(Exception):
        if (cache := request.own_cache) and cache._enabled:
            return _kept_in(cache, request)
    return None


def _kept_in(cache: Any, request: Request) -> "Kept | None":
    reading = _RoughReading()
    components = key.code_of(reading, request) | key.context_of(reading, request)
    reading.check_reads_no_outside()
    if any(each.is_compiling for each in reading.own_dispatchers):
        return None
    source = loaded_source(except_in=OWN_FOLDERS)
    # What else differs replaces the file, so edits do not pile up.
    _, _, closure = cache._index_key(request.sig, cpu_target.target_context.codegen())
    variant = program_name(), components["inputs"], components["target instructions"], closure[1]
    name = f"{cache._impl.filename_base}.graphkey-{hex_digest(ascii(variant).encode())[:16]}.nbc"
    rough_key = hex_digest(ascii((components, source)).encode())
    return Kept(cache._impl, Path(cache.cache_path, name), rough_key.encode())


class Kept:
    """A file with a line of digests, a line that may say why it has no entry, and Numba's data."""

    def __init__(self, of_numba: Any, path: Path, rough_key: bytes) -> None:
        self._of_numba, self._path, self._rough_key = of_numba, path, rough_key
        self.loaded = None

    def refusal(self) -> str:
        """Why its last compile could not be stored as an entry. Empty if that was not tried."""
        return self._read().partition(b"\n")[0].decode()

    def load(self) -> Any:
        try:
            reduced, generator = pickle.loads(self._read().partition(b"\n")[2])
            made = self._of_numba.rebuild(cpu_target.target_context, reduced)
            compiled.register(made, generator)
        except Exception:
            return None
        self.loaded = made
        return made

    def save(self, made: Any, refusal: str = "") -> None:
        is_bound = compiled.called_by_pointer(made.library) or classes.are_boxed_by(made.library)
        if not self._of_numba.check_cachable(made) or is_bound:
            return
        with contextlib.suppress(Exception):
            data = serialize.dumps((self._of_numba.reduce(made), compiled.generator_of(made)))
            body = b"%s\n%s" % (" ".join(refusal.split()).encode(), data)
            os.makedirs(self._path.parent, exist_ok=True)
            with whole_file(self._path, sync=False) as file:
                file.write(b"%s\n%s" % (self._head(body), body))

    def _read(self) -> bytes:
        """Empty if it is absent, damaged or for another rough key."""
        with contextlib.suppress(OSError):
            head, _, body = self._path.read_bytes().partition(b"\n")
            return body if head == self._head(body) else b""
        return b""

    def _head(self, body: bytes) -> bytes:
        return b"%s %s" % (self._rough_key, hex_digest(body).encode())


class _RoughReading(Reading):
    """It passes over what the source accounts for: installed code, and calls made at run time."""

    needs_cached_callees = False

    def __init__(self) -> None:
        super().__init__()
        self._is_in_extensions = False
        self._has_own_extension = False  # whether the program's code runs during the compile
        self._has_gap = False  # whether a function of the program's, not a jitted one, has one

    def check_reads_no_outside(self) -> None:
        """An overload that reads a file, say, can give other code from the same source."""
        if self._has_own_extension and self._has_gap:
            raise UncacheableError(
                "an extension reads something that cannot be followed", Cause.CODE
            )

    def of_extensions(self, general: list[Any]) -> str:
        self._is_in_extensions = True
        return super().of_extensions(general)

    def opened(self, value: Any) -> Opened | None:
        if type(value) is _Intrinsic:
            self._has_own_extension |= _is_the_programs(value._defn)
        if _is_the_programs(value) and not self._is_installed(value):
            self._has_own_extension |= self._is_in_extensions or bool(extensions.of_function(value))
        return super().opened(value)

    def may_pass_over(self, value: Any) -> bool:
        if not _is_the_programs(self._unit):
            return type(self._unit) is types.FunctionType
        self._has_gap |= not any(each.py_func is self._unit for each in self.dispatchers)
        return looking.is_a(value, _KNOWN_BY_SOURCE)


def _is_the_programs(value: Any) -> bool:
    return type(value) is types.FunctionType and not is_installed(value.__code__.co_filename)
