"""Dynamo's *sources*, each a way from the frame to a value, as steps between facts."""

import types
from collections.abc import Callable
from typing import Any

from torch._guards import Source

from graphkey._identity.facts import ROOT, Failed, namespace_of
from graphkey._runtimes.torch.direct.describing import FrameFacts
from graphkey.plugin import Cause, UncacheableError

# These stand for their base, or for a part of it that the base's description has.
_AS_THEIR_BASE = frozenset(
    f"{name}Source"
    for name in """SkipGuard NNModule UnspecializedNNModule UnspecializedBuiltinNNModule Optimizer
    TensorProperty FloatTensor CallMethodItem ConvertInt Negate Indexed""".split()
)
_ATTRIBUTES = {
    "TypeMROSource": "__mro__",
    "CodeSource": "__code__",
    "ClosureSource": "__closure__",
    "NamedTupleFieldsSource": "_fields",
    "DataclassFieldsSource": "__dataclass_fields__",
}
_WITH_A_MEMBER = frozenset(
    f"{name}Source"
    for name in "Attr CellContents ParamBuffer UnspecializedParamBuffer GenericAttr Grad".split()
)
# They name nothing that is there before the frame runs.
_NO_PLACES = frozenset(
    f"{name}Source"
    for name in "GlobalState ShapeEnv Constant Ephemeral SyntheticLocal TempLocal".split()
)


def root_of(source: Any) -> Any:
    while hasattr(source, "base"):
        source = source.base
    return source


def is_a_place(source: Any) -> bool:
    return source is not None and type(root_of(source)).__name__ not in _NO_PLACES


def shortest_first(source: Any) -> tuple[int, str]:
    text = repr(source) if type(root_of(source)).__name__ == "LocalCellSource" else source.name
    return len(text), text


def is_an_alias(source: Any) -> bool:
    return type(source).__name__ in _AS_THEIR_BASE


class Places:
    """The fact of each source. One that is of no known kind raises UncacheableError."""

    def __init__(self, facts: FrameFacts, by_type: Callable[[Any], bool]) -> None:
        self._facts, self._by_type = facts, by_type
        self.known: dict[Any, int] = {}

    def of(self, source: Any) -> int:
        if (at := self.known.get(source)) is None:
            at = self.known[source] = self._new(source)
        return at

    def _new(self, source: Any) -> int:
        facts, kind, by_type = self._facts, type(source).__name__, self._by_type(source)
        if kind in ("LocalSource", "LocalCellSource"):
            return facts.add(
                facts.add(ROOT, "root", "locals"), "get", source.local_name, by_type=by_type
            )
        if kind in ("GlobalSource", "GlobalWeakRefSource"):
            return facts.of_a_global(source.global_name, by_type=by_type)
        if kind == "ImportSource":
            return facts.add(ROOT, "module", source.module_name)
        if kind == "CurrentStreamSource":
            return facts.add(ROOT, "current stream", str(source.device))
        if not hasattr(source, "base"):
            raise _unknown(source)
        base = self.of(source.base)
        if kind in _AS_THEIR_BASE or isinstance(facts.reader.values[base], Failed):
            return base
        if kind in _WITH_A_MEMBER or kind in _ATTRIBUTES:
            name = _ATTRIBUTES.get(kind) or source.member
            return self._attribute(base, name, stored=kind == "GenericAttrSource", by_type=by_type)
        if kind == "DefaultsSource":
            return self._item(facts.add(base, "attribute", source.field), source.idx_key, by_type)
        if kind in (
            "GetItemSource",
            "ListGetItemSource",
            "DictGetItemSource",
            "DictSubclassGetItemSource",
        ):
            if getattr(source, "index_is_slice", False):
                return base
            key = source.index
            key = facts.reader.values[self.of(key)] if isinstance(key, Source) else key
            return self._item(base, key, by_type)
        if kind in ("ConstDictKeySource", "NonSerializableSetGetItemSource"):
            return facts.key(base, source.index)
        steps: dict[str, tuple[str, Any]] = {
            "TypeSource": ("type", None),
            "TypeDictSource": ("namespace", None),
            "WeakRefCallSource": ("target", None),
            "MappingProxyMappingSource": ("target", None),
            "CallFunctionNoArgsSource": ("call", [[], {}]),
        }
        if kind not in steps:
            raise _unknown(source)
        return facts.add(base, *steps[kind])

    def _attribute(self, base: int, name: str, *, stored: bool, by_type: bool) -> int:
        facts, holder = self._facts, self._facts.reader.values[base]
        if name == "__dict__":
            return facts.add(base, "namespace")
        if isinstance(holder, types.ModuleType):
            return facts.of_a_module(base, name, by_type=by_type)
        # If its classes have no such name, a look-up comes to the object's own dictionary.
        hidden = isinstance(holder, type) or any(name in vars(k) for k in type(holder).__mro__)
        is_plain = stored or not any(
            "__getattribute__" in vars(k) for k in type(holder).__mro__[:-1]
        )
        if is_plain and not hidden and (at := facts.member(base, name, by_type=by_type)):
            return at
        if not facts.texts.is_public(name) and _has(holder, name):
            return facts.member(base, name, by_type=by_type) or base
        step = "stored attribute" if stored and not isinstance(holder, type) else "attribute"
        return facts.add(base, step, facts.texts.checked(name), by_type=by_type)

    def _item(self, base: int, key: Any, by_type: bool) -> int:
        facts, holder = self._facts, self._facts.reader.values[base]
        if facts.is_a_registry(holder):
            return facts.look_up(base, key, by_type=by_type)
        if isinstance(holder, dict | types.MappingProxyType):
            return facts.item(base, key, by_type=by_type) or base
        if type(key) is not int:
            raise UncacheableError(f"it takes an item of a `{type(holder).__name__}`", Cause.STEP)
        return facts.add(base, "item", key % len(holder) if key < 0 else key, by_type=by_type)


def _has(holder: Any, name: str) -> bool:
    try:
        return name in namespace_of(holder)
    except AttributeError:
        return False


def _unknown(source: Any) -> UncacheableError:
    return UncacheableError(
        f"it reads a value by Dynamo's {type(source).__name__}, which is not covered", Cause.STEP
    )
