"""What a hook replaces in its runtime, as one table that is installed whole or not at all."""

import contextlib
import functools
import importlib
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from graphkey._base.errors import Cause, UncacheableError, one_line

_ABSENT = object()
_lock = threading.RLock()


class UnhookableError(UncacheableError):
    """The runtime lacks something that its hook replaces, and so is left as it is."""

    worth_a_warning = True
    cause = Cause.VERSION


class Patch(NamedTuple):
    """`name` is a function in `module`, or `Class.method`. `replacement` gets the original first.

    A module that is slow to import has a `stage`, and is patched when that is asked for.
    """

    module: str
    name: str
    replacement: Callable[..., Any]
    stage: str = ""


class _Installed(NamedTuple):
    owner: Any
    name: str
    before: Any  # _ABSENT if a class had it from its base
    after: Any


class Patches:
    def __init__(self, runtime: str, *patches: Patch) -> None:
        self.runtime, self.patches = runtime, patches
        self._installed: list[_Installed] = []
        self._stages: set[str] = set()
        self._failure = ""

    def install(self, *stages: str) -> None:
        """Raises UnhookableError, now and from now on, after it has taken out every patch."""
        if not self._stages.issuperset(wanted := {"", *stages}) and not self._failure:
            self._install(wanted)
        if self._failure:
            raise UnhookableError(self._failure)

    def _install(self, wanted: set[str]) -> None:
        try:
            # Imports come before the lock, as one of them may be what brings another thread here.
            found = [(each, _owner(each)) for each in self.patches if each.stage in wanted]
            with _lock:
                for patch, owner in found:
                    if patch.stage not in self._stages:
                        self._replace(owner, patch)
                self._stages |= wanted
        except Exception as error:
            self._failure = f"this {self.runtime} cannot be hooked: {one_line(error, 200)}"
            self._uninstall()

    def _replace(self, owner: Any, patch: Patch) -> None:
        name = patch.name.rpartition(".")[2]
        held = next(vars(each)[name] for each in _and_bases(owner) if name in vars(each))
        is_bound = isinstance(held, staticmethod | classmethod)
        original = held.__func__ if is_bound else getattr(owner, name)

        if name not in vars(owner):  # a base's patch must not run a second time
            original = unpatched(original)

        @functools.wraps(original)
        def patched(*arguments: Any, **named: Any) -> Any:
            if self._failure:  # somebody has kept hold of it
                return original(*arguments, **named)
            try:
                return patch.replacement(original, *arguments, **named)
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:
                    raise  # it took the arguments, and so the error is not about those
            return _called_otherwise(patch.replacement, original, arguments, named)

        after, before = type(held)(patched) if is_bound else patched, vars(owner).get(name, _ABSENT)
        setattr(owner, name, after)
        self._installed.append(_Installed(owner, name, before, after))

    def _uninstall(self) -> None:
        while self._installed:
            owner, name, before, after = self._installed.pop()
            if vars(owner).get(name) is after and before is _ABSENT:
                delattr(owner, name)
            elif vars(owner).get(name) is after:
                setattr(owner, name, before)


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Gives an attribute another value for a while."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def unpatched(value: Any) -> Any:
    """What graphkey has replaced by this, or else itself."""
    while type(value) is types.FunctionType and value.__code__.co_filename == __file__:
        value = vars(value)["__wrapped__"]
    return value


def _called_otherwise(
    replacement: Callable[..., Any], original: Any, arguments: Any, named: dict[str, Any]
) -> Any:
    """A replacement may have other names for its parameters, or lack one that the original has."""
    import inspect

    try:
        given = inspect.signature(original).bind(*arguments, **named)
        inspect.signature(replacement).bind(original, *given.args, **given.kwargs)
    except (TypeError, ValueError):
        given = None
    if given is None:
        return original(*arguments, **named)
    return replacement(original, *given.args, **given.kwargs)


def _owner(patch: Patch) -> Any:
    *path, name = patch.name.split(".")
    try:
        owner = functools.reduce(getattr, path, importlib.import_module(patch.module))
        if any(name in vars(each) for each in _and_bases(owner)):
            return owner
    except (ImportError, AttributeError):
        pass
    raise LookupError(f"it has no {patch.module}.{patch.name}")


def _and_bases(owner: Any) -> tuple[Any, ...]:
    return owner.__mro__ if isinstance(owner, type) else (owner,)
