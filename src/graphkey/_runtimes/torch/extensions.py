"""What a program has added to Inductor. PyTorch's own keys leave all of it out."""

import enum
import functools
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

from graphkey._identity import looking
from graphkey._identity.code import cell_values
from graphkey._runtimes.torch.content import added_patterns, deep_digest, is_added, is_foreign
from graphkey._runtimes.torch.custom import OPERATORS, general_patches
from graphkey._runtimes.torch.library import RUNTIME
from graphkey._runtimes.torch.tables import held, namespaces_in, unless_changed
from graphkey.plugin import Cause, UncacheableError, hex_digest

_PASSES, _CODEGEN = "torch._inductor.fx_passes.", "torch._inductor.codegen.common"
_DYNAMO = "torch._dynamo."
_LOWERING = "torch._inductor.lowering"
_TOLD_BY_NAME = (str, int, float, enum.Enum, *OPERATORS)
_torchs_patterns: set[int] = set()  # their ids, which no others get while they have a verdict


class UnkeyedExtensionError(UncacheableError):
    """Inductor's own caches cannot tell it from another one either."""

    cause = Cause.CODE


def keyed_extensions(*, of_a_trace: bool = False) -> dict[str, str]:
    """Empty for a program that has added nothing, whether or not it has imported Inductor."""
    keyed: dict[str, str] = {}
    patches = (each for each in general_patches() if of_a_trace or not each[0].startswith(_DYNAMO))
    replaced = ((f"patch of {place}", patch) for place, patch in patches)
    for name, extension in (*_lowerings(), *_patterns(), *_backends(), *replaced):
        digest = extension_digest(f"the program's {name}", extension)
        keyed[name] = hex_digest(f"{keyed[name]} {digest}".encode()) if name in keyed else digest
    return keyed


def extension_digest(name: str, extension: Any) -> str:
    """A custom pass names its own version, as Inductor asks of it."""
    is_an_object = not looking.is_a_class(extension)
    names_itself = is_an_object and callable(looking.member(type(extension), "uuid"))
    try:
        named = (names_itself and extension.uuid()) or extension
        return deep_digest(RUNTIME.followable(named, deep_digest))
    except UncacheableError as error:
        raise UnkeyedExtensionError(f"{name}: {error}") from None


def lowering_table() -> str:
    """Which of torch's own lowerings each operator has. A compile adds only fallbacks to it."""
    return unless_changed(_own_lowerings, held(_LOWERING, "lowerings"))


def table_digest(table: dict[Any, Any]) -> str:
    return unless_changed(_table_digest, table)


def has_foreign_decompositions() -> bool:
    tables = (
        held("torch._inductor.decomposition", "decompositions"),
        held("torch._decomp", "decomposition_table"),
    )
    return any(unless_changed(_added_functions, table) for table in tables)


def _own_lowerings(lowerings: dict[Any, Any]) -> str:
    own = {op: f for op, f in lowerings.items() if not getattr(f, "_is_fallback_handler", False)}
    return _table_digest({op: f for op, f in own.items() if getattr(op, "namespace", "") == "aten"})


def _table_digest(table: dict[Any, Any]) -> str:
    names = sorted(f"{op} {_spelled(each)}" for op, each in table.items())
    return hex_digest("\n".join(names).encode())


def _spelled(function: Any) -> list[object]:
    """Torch makes many of its lowerings from one function, and tells them what to do by name."""
    words: list[object] = []
    waiting, seen = [function], {id(function)}
    for each in waiting:
        if type(each) is types.FunctionType:
            words.append((each.__code__.co_qualname, each.__code__.co_firstlineno))
            parts = cell_values(each)
        elif type(each) is functools.partial:
            parts = [each.func, *each.args, *each.keywords.values()]
        else:
            words.append(str(each) if isinstance(each, _TOLD_BY_NAME) else "")
            continue
        waiting += [part for part in parts if id(part) not in seen or type(part) in (str, bool)]
        seen.update(map(id, parts))
    return words


def _added_functions(table: dict[Any, Any]) -> list[tuple[Any, Any]]:
    return [(op, each) for op, each in table.items() if callable(each) and is_added(each, each)]


def _lowerings() -> Iterator[tuple[str, Any]]:
    for table in ("lowerings", "user_lowerings", "_maybe_layout_constraints"):
        for operator, function in unless_changed(_added_functions, held(_LOWERING, table)):
            yield f"lowering of {getattr(operator, '__name__', operator)}", function


def _patterns() -> Iterator[tuple[str, Any]]:
    passes = set()
    for name, group in unless_changed(_groups_of_passes, *namespaces_in((_PASSES,))):
        for at, each in group.items() if isinstance(group, dict) else enumerate(group):
            if id(each) not in passes and hasattr(each, "patterns"):
                passes.add(id(each))
                entries = itertools.chain.from_iterable(each.patterns.values())
                if not _torchs_patterns.issuperset(map(id, entries)):
                    yield from _added_to(each, f"patterns in {each.pass_name or name} {at}")


def _added_to(matcher: Any, name: str) -> Iterator[tuple[str, Any]]:
    added, entries = added_patterns(matcher), itertools.chain(*matcher.patterns.values())
    _torchs_patterns.update({*map(id, entries)} - {*map(id, added)})
    if added:
        yield name, added


def _groups_of_passes(*modules: dict[str, Any]) -> list[tuple[str, Any]]:
    kind, groups = held("torch._inductor.pattern_matcher", "PatternMatcherPass"), []
    for name, value in (item for module in modules for item in list(module.items())):
        if kind and not name.startswith("__") and isinstance(value, kind | list | dict):
            group = [value] if isinstance(value, kind) else value
            members = group.values() if isinstance(group, dict) else group
            if not group or any(isinstance(each, kind) for each in members):
                groups.append((name, group))
    return groups


def _backends() -> Iterator[tuple[str, Any]]:
    for device, codegen in held(_CODEGEN, "device_codegens").items():
        if any(map(is_foreign, vars(codegen).values())):
            yield f"code generator for {device}", codegen
    for device, added in held(_CODEGEN, "custom_backend_passes").items():
        if added is not None:
            yield f"pass for {device}", added
    for device, own in held(_CODEGEN, "custom_backend_codegen_configs").items():
        if own is not None:
            yield f"settings for {device}", own.get_config_copy()
    if virtualized := sys.modules.get("torch._inductor.virtualized"):
        choices = getattr(virtualized.threadlocal, virtualized._choices._key, None)
        if choices is not None and is_foreign(type(choices)):
            yield "choices", choices
