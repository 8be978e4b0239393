"""Notes the warnings that a compile gives."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple


class Warned(NamedTuple):
    category: type[Warning]
    text: str
    file: str
    line: int


@contextlib.contextmanager
def noted_warnings() -> Iterator[list[Warned]]:
    """Those that reach the program's filters, whatever the filters then do with them.

    Only one thread at a time may use it.
    """
    found: list[Warned] = []
    filters, compiler = warnings.filters, [threading.get_ident()]
    plain, plain_explicit = warnings.warn, warnings.warn_explicit

    def note(message: Any, category: Any, file: str, line: int) -> None:
        # Other filters are those of `catch_warnings`, where a runtime collects some for later.
        if threading.get_ident() in compiler and warnings.filters is filters:
            kind = type(message) if isinstance(message, Warning) else category or UserWarning
            found.append(Warned(kind, str(message), file, line))

    def warn(
        message: Any, category: Any = None, stacklevel: int = 1, *rest: Any, **named: Any
    ) -> None:
        level = max(stacklevel, 1)
        with contextlib.suppress(ValueError):  # the stack is not that deep
            frame = sys._getframe(level)
            note(message, category, frame.f_code.co_filename, frame.f_lineno)
        plain(message, category, level + 1, *rest, **named)

    def warn_explicit(
        message: Any, category: Any, filename: str, lineno: int, *rest: Any, **named: Any
    ) -> None:
        note(message, category, filename, lineno)
        plain_explicit(message, category, filename, lineno, *rest, **named)

    vars(warnings).update(warn=warn, warn_explicit=warn_explicit)
    try:
        yield found
    finally:
        compiler.clear()  # a module that was imported meanwhile may have kept `warn`
        vars(warnings).update(warn=plain, warn_explicit=plain_explicit)
