"""Tells the text in a program's source from the text that it read, which must not be stored."""

import functools
import inspect
import re
import sys
import types
from collections.abc import Iterable, Iterator

from graphkey.plugin import Cause, UncacheableError
from graphkey.plugin.code import with_inner

_WORD = re.compile(r"[^\W\d_]+|\d{4,}")
_LONGEST_NAME = 48
# The modules of Dynamo that write bytecode and sources, with names of their own in them.
_WRITERS = """bytecode_transformation codegen output_graph resume_execution side_effects source
    symbolic_convert utils variables""".split()


class Texts:
    def __init__(self, code: Iterable[types.CodeType]) -> None:
        self._written: set[str] = set()
        self._words: set[str] = set()
        self.add(text for each in code for text in _texts_in(each))

    def add(self, written: Iterable[str]) -> None:
        """For the names of classes, their members and modules, which are in the source too."""
        new = set(written) - self._written
        self._written |= new
        self._words.update(_WORD.findall(" ".join(new)))

    def is_written(self, text: str) -> bool:
        return text in self._written

    def is_public(self, text: str) -> bool:
        """Whether it is put together from what the source has, and small numbers."""
        if text in self._written:
            return True
        others = set(_WORD.findall(text)) - self._words
        return not others or others <= _dynamos_words()

    def checked(self, text: str) -> str:
        if not self.is_public(text):
            raise UncacheableError(
                "it would have to be stored with text that the program made", Cause.STEP
            )
        return text


def _texts_in(code: types.CodeType) -> Iterator[str]:
    for each in with_inner(code):
        yield from (each.co_qualname, *each.co_names, *each.co_varnames)
        yield from (*each.co_cellvars, *each.co_freevars)
        waiting = list(each.co_consts)
        while waiting:
            if isinstance(constant := waiting.pop(), tuple | frozenset):
                waiting += constant
            elif isinstance(constant, str | bytes):
                yield constant if isinstance(constant, str) else constant.decode("latin-1")


@functools.cache
def _dynamos_words() -> frozenset[str]:
    prefixes, texts = tuple(f"torch._dynamo.{name}" for name in _WRITERS), set[str]()
    for name, module in list(sys.modules.items()):
        for value in list(vars(module).values()) if name.startswith(prefixes) else ():
            for member in vars(value).values() if issubclass(type(value), type) else [value]:
                if type(member) is str:
                    texts.add(member)
                elif type(member) is types.FunctionType:
                    texts.update(
                        _texts_in(getattr(inspect.unwrap(member), "__code__", member.__code__))
                    )
    names = (text for text in texts if len(text) <= _LONGEST_NAME and text.count(" ") < 2)
    return frozenset(_WORD.findall(" ".join(names))) | {"graphkey"}
