"""What a program has replaced inside torch itself. No key of PyTorch's shows that."""

import functools
import gc
import re
import sys
import types
from typing import Any

import torch

from graphkey._runtimes.torch.content import LIBRARY, TORCH_FOLDER, is_foreign
from graphkey._runtimes.torch.tables import EachUnlessChanged, namespaces_in, unless_changed
from graphkey.plugin import hex_digest
from graphkey.plugin.code import Replaced

# The packages whose code decides what a graph is compiled to.
_COMPILER = tuple(
    f"torch.{name}"
    for name in """_inductor _functorch _decomp _refs _prims _meta_registrations _subclasses
    _higher_order_ops""".split()
)
_OPERATORS = "_VF functional nn.functional _C._nn linalg _C._linalg fft special".split()
# The dispatch keys for which a kernel in Python leaves a trace as it is: those of real tensors, and
# those for which torch has such kernels itself. `Meta` gives shapes, which are in the key.
_HARMLESS_KEYS = re.compile(
    r"(Sparse(Csr)?|Quantized|Mkldnn)?(CPU|CUDA|XPU|MPS|Meta)"
    r"|FuncTorchDynamicLayerFrontMode|PythonTLSSnapshot"
)
_WRAPPERS = (staticmethod, classmethod, property, functools.partialmethod)
# Torch's modules pass these packages' names on to each other, and direct mode adds one.
_PASSED_ON = ("tqdm", "numpy", "filelock", "graphkey")
# Dynamo leaves these in the module of a function that it has compiled, such as `torch.cond`'s.
_DYNAMOS_GLOBAL = re.compile(r"__\w+(?<!__)")
_SETTINGS = (".config", ".config_comms")  # which are keyed by their values


def has_patched_operators() -> bool:
    """Whether tracing one of torch's operators may run the program's own code."""
    patched = (unless_changed(_operators, held)[1] for held in _operator_namespaces())
    return any(patched) or _has_kernels_for_tracing(frozenset(torch.library._impls))


@functools.lru_cache(maxsize=1)
def _has_kernels_for_tracing(implemented: frozenset[str]) -> bool:
    keys = (name.rpartition("/")[2] for name in implemented if name.startswith("aten/"))
    return not all(map(_HARMLESS_KEYS.fullmatch, keys))


def operator_table() -> str:
    """Which function each operator's name stands for, as one of torch's may stand for another."""
    digests = (unless_changed(_operators, held)[0] for held in _operator_namespaces())
    return hex_digest(" ".join(digests).encode())


def compiler_patches() -> list[tuple[str, Any]]:
    """By their full names. A module that is not imported has none."""
    modules = namespaces_in(_COMPILER)
    classes = [each for _, listed in _classes_in(modules) for each in listed]
    found = []
    for namespace, members in _doubtful_members_of([*modules, *classes]):
        is_a_module = "__spec__" in namespace
        module = namespace if is_a_module else vars(sys.modules[namespace["__module__"]])
        for name, value in members:
            if not module["__name__"].endswith(_SETTINGS) and _is_a_patch(name, value, module):
                owners = [n for n, v in module.items() if _is_the_class_of(v, namespace)]
                found.append((".".join([module["__name__"], *owners[:1], name]), value))
    return sorted(found, key=lambda each: each[0])


def _classes(module: dict[str, Any]) -> list[dict[str, Any]]:
    classes = (each for each in list(module.values()) if issubclass(type(each), type))
    return [_namespace_of(c) for c in classes if vars(c).get("__module__") == module["__name__"]]


def _is_the_class_of(value: Any, namespace: dict[str, Any]) -> bool:
    return issubclass(type(value), type) and _namespace_of(value) is namespace


def _namespace_of(kind: type) -> dict[str, Any]:
    """The dictionary behind `vars`, which is only a view of it."""
    return gc.get_referents(vars(kind))[0]  # type: ignore[no-any-return]


def _operator_namespaces() -> list[dict[str, Any]]:
    modules = (functools.reduce(getattr, name.split("."), torch) for name in _OPERATORS)
    return [vars(torch), _namespace_of(torch.Tensor), *(each.__dict__ for each in modules)]


def _operators(namespace: dict[str, Any]) -> tuple[str, bool]:
    """A digest of what each name stands for, and whether any is the program's."""
    held = {name: value for name, value in namespace.items() if callable(value)}
    if namespace is vars(torch):  # and not `torch.load`
        operators = {*vars(torch._C._VariableFunctionsClass), *vars(torch.functional)}
        held = {name: value for name, value in held.items() if name in operators}
    names = [(name, _spelled(value)) for name, value in sorted(held.items())]
    foreign = (isinstance(v, functools.partial) or is_foreign(v) for v in held.values())
    return hex_digest(ascii(names).encode()), any(foreign)


def _spelled(operator: Any) -> object:
    if not isinstance(operator, types.FunctionType):
        return getattr(operator, "__name__", "")
    defaults = (*(operator.__defaults__ or ()), *(operator.__kwdefaults__ or {}).values())
    numbers = [each for each in defaults if isinstance(each, int | float | str | None)]
    return operator.__name__, operator.__code__.co_firstlineno, numbers


def _doubtful_members(namespace: dict[str, Any]) -> list[tuple[str, Any]]:
    found = []
    for name, value in list(namespace.items()):
        kind = type(value)
        is_plain = kind is types.FunctionType and not value.__closure__
        if is_plain and value.__code__.co_filename.startswith(TORCH_FOLDER):
            continue
        if (callable(value) or kind in _WRAPPERS) and not _DYNAMOS_GLOBAL.fullmatch(name):
            is_a_wrapper = kind in (functools.partial, functools.partialmethod)
            found += [(name, value)] if is_a_wrapper or LIBRARY.is_foreign(value) else []
    return found


_classes_in = EachUnlessChanged(_classes)
_doubtful_members_of = EachUnlessChanged(_doubtful_members)
_replaced = Replaced(_COMPILER, LIBRARY, passed_on=_PASSED_ON)
_verdicts: dict[tuple[str, int, int], tuple[Any, bool]] = {}  # each holds its value, for its id


def _is_a_patch(name: str, value: Any, module: dict[str, Any]) -> bool:
    if (place := (name, id(value), id(module))) not in _verdicts:
        _verdicts[place] = value, _replaced.is_patch(name, value, module)
    return _verdicts[place][1]
