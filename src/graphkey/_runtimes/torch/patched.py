"""Which of torch's operators a program has replaced. No key of PyTorch's shows that."""

import functools
import re
import types
from typing import Any

import torch

from graphkey._runtimes.torch.content import is_added, is_foreign
from graphkey._runtimes.torch.custom import OPERATORS
from graphkey._runtimes.torch.tables import held, unless_changed
from graphkey.plugin import hex_digest
from graphkey.plugin.code import NATIVE_FUNCTIONS, looking

_OPERATORS = "_VF functional nn.functional _C._nn linalg _C._linalg fft special".split()
# The dispatch keys for which a kernel in Python leaves a trace as it is: those of real tensors, and
# those for which torch has such kernels itself. `Meta` gives shapes, which are in the key.
_HARMLESS_KEYS = re.compile(
    r"(Sparse(Csr)?|Quantized|Mkldnn)?(CPU|CUDA|XPU|MPS|Meta)"
    r"|FuncTorchDynamicLayerFrontMode|PythonTLSSnapshot"
)


def has_patched_operators() -> bool:
    """Whether tracing one of torch's operators may run the program's own code."""
    patched = (unless_changed(_operators, each)[1] for each in _operator_namespaces())
    has_kernels = _has_kernels_for_tracing(frozenset(torch.library._impls))
    return any(patched) or has_kernels or _has_python_kernels()


def _has_python_kernels() -> bool:
    """Those that `py_impl` adds. An operator is made when it is first named."""
    packets = unless_changed(_attributes_of_operators, vars(torch.ops.aten))
    overloads = unless_changed(_attributes_of_operators, *packets)
    return unless_changed(_has_foreign_code, *unless_changed(_kernel_tables, *overloads))


def _attributes_of_operators(*holders: dict[str, Any]) -> list[dict[str, Any]]:
    values = (value for holder in holders for value in list(holder.values()))
    return [vars(value) for value in values if type(value) in OPERATORS]


def _kernel_tables(*overloads: dict[str, Any]) -> list[dict[Any, Any]]:
    return [each[name] for each in overloads for name in ("py_kernels", "python_key_table")]


def _has_foreign_code(*tables: dict[Any, Any]) -> bool:
    meta = torch._C.DispatchKey.Meta
    kernels = (kernel for table in tables for key, kernel in list(table.items()) if key != meta)
    return any(is_added(kernel, kernel) for kernel in kernels)


@functools.lru_cache(maxsize=1)
def _has_kernels_for_tracing(implemented: frozenset[str]) -> bool:
    added = implemented - _added_for_vmap()
    keys = (name.rpartition("/")[2] for name in added if name.startswith("aten/"))
    return not all(map(_HARMLESS_KEYS.fullmatch, keys))


def _added_for_vmap() -> set[str]:
    """Torch's own, which it adds at the first `vmap`."""
    homes = (f"torch._functorch.{name}" for name in ("vmap", "predispatch"))
    libraries = (held(home, "VMAP_DECOMPOSITIONS_LIB") for home in homes)
    return {name for each in libraries if each for name in each._op_impls}


def operator_table() -> str:
    """Which function each operator's name stands for, as one of torch's may stand for another."""
    digests = (unless_changed(_operators, each)[0] for each in _operator_namespaces())
    return hex_digest(" ".join(digests).encode())


def _operator_namespaces() -> list[dict[str, Any]]:
    modules = (functools.reduce(getattr, name.split("."), torch) for name in _OPERATORS)
    return [vars(torch), looking.dictionary_of(torch.Tensor), *(each.__dict__ for each in modules)]


def _operators(namespace: dict[str, Any]) -> tuple[str, bool]:
    """A digest of what each name stands for, and whether any is the program's."""
    callables = {name: value for name, value in namespace.items() if callable(value)}
    if namespace is vars(torch):  # and not `torch.load`
        operators = {*vars(torch._C._VariableFunctionsClass), *vars(torch.functional)}
        callables = {name: value for name, value in callables.items() if name in operators}
    names = [(name, _spelled(value)) for name, value in sorted(callables.items())]
    foreign = (looking.is_a(v, functools.partial) or is_foreign(v) for v in callables.values())
    return hex_digest(ascii(names).encode()), any(foreign)


def _spelled(operator: Any) -> object:
    if type(operator) is not types.FunctionType:
        return operator.__name__ if looking.is_a(operator, NATIVE_FUNCTIONS) else ""
    defaults = (*(operator.__defaults__ or ()), *(operator.__kwdefaults__ or {}).values())
    numbers = [each for each in defaults if isinstance(each, int | float | str | None)]
    return operator.__name__, operator.__code__.co_firstlineno, numbers
