"""One compile that Numba has been asked for, and the ways to let Numba go on with it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba.core import caching, sigutils

from graphkey.plugin import replaced


class StandIn(caching.NullCache):  # type: ignore[misc]
    """Takes the place of Numba's own cache, which may be stale. `made` is what Numba would save."""

    def __init__(self, load: Callable[[], Any] = lambda: None) -> None:
        self._load, self.made = load, None

    def load_overload(self, sig: Any, context: Any) -> Any:
        return self._load()

    def save_overload(self, sig: Any, made: Any) -> None:
        self.made = made


class Request(NamedTuple):
    owner: Any  # a dispatcher, a callback or a loop's wrapper
    function: Any
    sig: Any
    call: Callable[[], Any]  # Numba's own
    how: tuple[Any, ...]  # all that says what is compiled, and with which options
    cache_attribute: str = "_cache"

    @property
    def types(self) -> Any:
        """Those of the arguments, and that of the result if it is given."""
        return sigutils.normalize_signature(self.sig)

    @property
    def own_cache(self) -> Any:
        """None unless the program has asked for Numba's."""
        cache = getattr(self.owner, self.cache_attribute)
        return None if isinstance(cache, caching.NullCache) else cache

    def called_with(self, cache: Any) -> Any:
        with replaced(self.owner, self.cache_attribute, cache):
            return self.call()

    def compiled(self) -> tuple[Any, Any]:
        """The call's value, and the result of its compile."""
        value = self.called_with(stand_in := StandIn())
        return value, stand_in.made

    def answered_by(self, load: Callable[[], Any]) -> Any:
        """Numba installs what `load` gives, and counts it as the program has a right to expect."""
        if self.own_cache or compiler_of(self.owner) is None:
            return self.called_with(StandIn(load))

        def in_place_of_the_compile(*_: Any) -> Any:
            return inserted(load())

        stand_in = _Compiler(in_place_of_the_compile, compiler_of(self.owner))
        with replaced(self.owner, "_compiler", stand_in):
            return self.call()


class _Compiler(NamedTuple):
    compile: Callable[..., Any]
    real: Any


def compiler_of(owner: Any) -> Any:
    """Numba's, also during a load. None for the dispatcher of a ufunc."""
    compiler = getattr(owner, "_compiler", None)
    return compiler.real if type(compiler) is _Compiler else compiler


def declared(variables: dict[str, Any]) -> list[Any]:
    """The types of a function's `locals`. A compile adds the names that it makes up."""
    return [part for pair in variables.items() if pair[0].isidentifier() for part in pair]


def inserted(made: Any) -> Any:
    """Lets other functions call it."""
    made.target_context.insert_user_function(made.entry_point, made.fndesc, [made.library])
    return made
