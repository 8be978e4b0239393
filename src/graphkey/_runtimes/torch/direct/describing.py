"""The facts of one frame, with what is particular to PyTorch's objects and to Python's globals."""

import builtins
import copyreg
import os
import sys
import types
import weakref
from collections.abc import Collection
from typing import Any

import torch

from graphkey._identity import looking
from graphkey._identity.facts import ROOT, Failed, keys_of
from graphkey._identity.opening import Opening
from graphkey._runtimes.torch.custom import OPERATORS
from graphkey._runtimes.torch.direct.reading import Reader, is_a_card, is_told_by_its_text
from graphkey._runtimes.torch.direct.texts import Texts
from graphkey.plugin import Cause, UncacheableError
from graphkey.plugin.code import with_inner

BUILTINS = "__builtins_dict__"


class FrameFacts(Opening):
    reader: Reader

    def __init__(
        self,
        reader: Reader,
        names: Collection[str],
        touched: Collection[int],
        texts: Texts,
        output: Any,
    ) -> None:
        super().__init__(reader, names, touched)
        self.texts, self._output = texts, output
        self.installed: set[str] = set()  # the names of the globals that Dynamo has added
        self.installed_and_read: set[str] = set()
        self.free: dict[int, list[int]] = {}  # the dimensions that vary, by a tensor's fact
        self.gone_through: set[int] = set()  # the ids of the dictionaries that were read whole
        self._registries = {id(sys.modules), id(vars(os.environ)["_data"]), id(output.local_scope)}
        self._registries |= {id(output.global_scope), id(vars(builtins))}
        self._registries.add(id(copyreg.dispatch_table))
        self._registries |= {id(value) for value in _torchs_registries()}

    def is_a_registry(self, value: Any) -> bool:
        """Such a dictionary gains keys that are nothing to the frame, as modules are imported."""
        is_listed = id(value) in self._registries or (
            type(value) is dict and "__builtins__" in value
        )
        return is_listed and id(value) not in self.gone_through

    def look_up(self, at: int, key: Any, *, by_type: bool = False) -> int:
        if type(key) is str and self.texts.is_public(key):
            return self.add(at, "get", key, by_type=by_type)
        return self.add(at, "find", self.reader.key_text(key), by_type=by_type)

    def key(self, at: int, position: int) -> int:
        holder = self.reader.values[at]
        # Dynamo has a source for each item of a set, though it may have asked only what is in it.
        is_told = (
            isinstance(holder, set | frozenset)
            and type(keys_of(holder)[position]) in self.reader.literals
        )
        return at if is_told else self.add(at, "key", position)

    def of_a_global(self, name: str, *, by_type: bool = False) -> int:
        """Dynamo adds some of its own, which are known by what they stand for."""
        if name.startswith(BUILTINS):
            return self.add(ROOT, "root", "builtins")
        if name in self._output.import_sources or name.startswith("__import_"):
            return self.add(ROOT, "module", self._output.global_scope[name].__name__)
        if name in self.installed:
            self.installed_and_read.add(name)
            held = self._output.global_scope[name]
            return self.find(held() if isinstance(held, weakref.ref) else held)
        return self.look_up(self.add(ROOT, "root", "globals"), name, by_type=by_type)

    def of_a_module(self, at: int, name: str, *, by_type: bool = False) -> int:
        module = self.reader.values[at]
        if name == "__dict__":
            return self.add(at, "namespace")
        if self.texts.is_public(name) or name not in vars(module):
            return self.add(at, "attribute", self.texts.checked(name), by_type=by_type)
        return self.look_up(self.add(at, "namespace"), name, by_type=by_type)

    def found(self, value: Any) -> int | None:
        """By a way that is known already, or else by its name."""
        return self.reader.first.get(id(value)) or self.by_name(value)

    def find(self, value: Any) -> int:
        if (at := self.found(value)) is None:
            name = getattr(value, "__qualname__", None) if callable(value) else None
            what = f"`{name}`" if name else f"a `{type(value).__name__}`"
            raise UncacheableError(f"it reads {what}, which cannot be found again", Cause.STEP)
        return at

    def note_globals(self, at: int, code: types.CodeType) -> None:
        """Dynamo has no guard for a global that comes to hide a builtin."""
        names = {n for each in with_inner(code) for n in each.co_names if n in vars(builtins)}
        if hiding := sorted(name for name in names if not name.startswith("_")):
            self.add(at, "has", hiding)

    def open_own(self, at: int, value: Any) -> bool:
        if issubclass(type(value), torch.Tensor):
            if isinstance(self.reader.values[self.add(at, "tensor", self.free.get(at))], Failed):
                raise UncacheableError("it reads a tensor that is sparse or nested", Cause.STEP)
            return True
        return False

    def is_told(self, value: Any) -> bool:
        if super().is_told(value) or issubclass(type(value), (torch.Tensor, torch.Stream)):
            return True
        return is_a_card(value) or is_told_by_its_text(value) or self.is_told_by_its_name(value)

    def is_told_by_its_name(self, value: Any) -> bool:
        # An operator gains an attribute for each of its overloads as that is first asked for.
        is_an_operator = issubclass(type(value), (*OPERATORS, torch._ops.HigherOrderOperator))
        # A kernel keeps its compiles. It has a fact with a digest of all that it reads.
        is_a_kernel = looking.name_of(type(value))[0].startswith("triton.runtime.")
        return is_an_operator or is_a_kernel


def _torchs_registries() -> list[Any]:
    trees = vars(torch.utils._pytree).values()
    return [each for each in trees if isinstance(each, dict)]
