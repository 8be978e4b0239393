"""PyTorch's objects by what they hold, and which code is PyTorch's own."""

import ctypes
import os
import types
from typing import Any

import torch
from blake3 import blake3

from graphkey._identity import reach
from graphkey._identity.code import is_pythons_module
from graphkey._identity.reach import HOLDERS
from graphkey._runtimes.torch.custom import OPERATORS, OWN_NAMESPACES, is_custom, patches_for
from graphkey._runtimes.torch.library import LIBRARY, PACKAGES, TORCH_FOLDER
from graphkey.plugin import Cause, UncacheableError
from graphkey.plugin.code import Opened, Reach, is_pythons_file, looking

LITERALS = reach.LITERALS | {
    torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size, torch.qscheme,
}  # fmt: skip
# The parts of torch that read nothing but their arguments, its settings and the machine.
_PURE_PARTS = frozenset(
    """_C _VF _decomp _dynamo _functorch _guards _higher_order_ops _inductor _library _ops _prims
    _prims_common _refs _subclasses _tensor amp autograd compiler cuda fft functional fx library
    linalg nn ops overrides special types utils""".split()
)
# What `torch.library.custom_op` keeps of an operator, of that which runs while it is traced.
_WHILE_TRACING = """_backward_fn _setup_context_fn _vmap_fn _torch_dispatch_fns _autocast_cuda_dtype
    _autocast_cpu_dtype""".split()
_RUN_TIME_KERNELS = frozenset({"CPU", "CUDA", "Meta", "CompositeExplicitAutograd[alias]"})


def is_trusted_module(name: str) -> bool:
    """Whether the versions of torch and Python, which every key holds, say what is in it."""
    return name.partition(".")[0] in PACKAGES or is_pythons_module(name)


def is_trusted_file(file: str) -> bool:
    return file.startswith(TORCH_FOLDER) or is_pythons_file(file)


def is_foreign(value: Any, *, inside: bool = True) -> bool:
    """Whether it is code that is neither torch's nor Python's, or has such code `inside`."""
    if not (callable(value) or looking.is_a(value, tuple(HOLDERS))):
        return False
    return LIBRARY.is_foreign(value) if inside else LIBRARY.parts_if_own(value) is None


def tensor_digest(tensor: Any) -> str:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta:
        raise UncacheableError(
            f"it holds a {type(tensor).__name__}, whose values cannot be read", Cause.CODE
        )
    with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg()
        flat = dense.reshape(-1).contiguous()
        data = memoryview((ctypes.c_ubyte * flat.nbytes).from_address(flat.data_ptr()))
    return f"{tensor.dtype} {list(tensor.shape)} {tensor.device} {blake3(data).hexdigest()}"


def is_tritons(value: Any) -> bool:
    """Whether it is a kernel, a tuner, a function or another object of Triton's."""
    is_a_module = looking.is_a(value, types.ModuleType)
    return not is_a_module and looking.home_of(value).partition(".")[0] == "triton"


def added_patterns(matcher: Any) -> list[Any]:
    """Those of a `PatternMatcherPass` that are the program's. Torch adds its own as it goes."""
    entries = (entry for listed in matcher.patterns.values() for entry in listed)
    return [entry for entry in entries if is_added(entry, *vars(entry).values())]


# Each verdict holds on to its object, so that no other gets its id.
_verdicts: dict[int, tuple[Any, bool]] = {}


def is_added(item: Any, *parts: Any) -> bool:
    """Whether an item of one of torch's tables has a part that is the program's."""
    if id(item) not in _verdicts:
        _verdicts[id(item)] = item, any(map(is_foreign, parts))
    return _verdicts[id(item)][1]


class _TorchReach(Reach):
    literals = LITERALS

    def is_own_module(self, name: str) -> bool:
        top, part, rest = [*name.split(".", 2), "", ""][:3]
        if top == "torch" and part == "ops" and rest:
            return rest in OWN_NAMESPACES
        return top in PACKAGES and (top != "torch" or not part or part in _PURE_PARTS)

    def is_own_file(self, file: str) -> bool:
        return file.startswith(TORCH_FOLDER) or f"{os.sep}sympy{os.sep}" in file

    def at(self, module: str, path: tuple[str, ...]) -> Any:
        whole = (*module.split("."), *path)
        if whole[:2] == ("torch", "ops") and not OWN_NAMESPACES.intersection(whole[2:3]):
            if len(whole) < 4:
                raise UncacheableError(
                    "it looks into `torch.ops` by a name that it works out", Cause.CODE
                )
            return getattr(getattr(torch.ops, whole[2]), whole[3], None)
        if whole[:2] == ("torch", "ops"):
            return ".".join(whole)
        return super().at(module, path)

    def opened(self, value: Any) -> Opened | None:
        kind = type(value)
        if looking.is_a(value, torch.Tensor):
            return tensor_digest(value), []
        if looking.is_a(value, torch._ops.HigherOrderOperator):
            return f"operator {value.name()}", []
        if looking.is_a(value, OPERATORS) and not is_custom(value):
            return f"operator {value}", []
        if looking.is_a(value, torch._ops.OpOverloadPacket):
            return "operator", [getattr(value, name) for name in value.overloads()]
        if looking.is_a(value, torch._ops.OpOverload):
            return _custom_operator(value)
        if looking.is_a(value, torch._library.custom_ops.CustomOpDef):
            return "operator", [value._opoverload]
        if looking.is_a(value, types.ModuleType) and looking.home_of(value).startswith("torch.ops"):
            return "operators", [self.at(value.__name__, ())]
        if is_tritons(value):
            from graphkey._runtimes.triton.reading import kernel_digest

            return f"of Triton {kernel_digest(value)}", []
        if kind.__name__ == "PatternMatcherPass" and is_trusted_module(kind.__module__):
            return "patterns", added_patterns(value)
        return None


def _custom_operator(operator: Any) -> Opened:
    """All that runs while it is traced. Its kernels are called by name, and so do not count."""
    name = operator.name()
    defined = torch._library.custom_ops.OPDEFS.get(name)
    registered = torch._library.simple_registry.singleton.find(name)
    fake = defined._abstract_fn if defined else getattr(registered.fake_impl.kernel, "func", None)
    lines = torch._C._dispatch_dump(name).splitlines()[5:]
    kernels = sorted(line.partition(":")[0] for line in lines)
    rules = vars(registered.torch_dispatch_rules).get("_data")
    plain = (defined or fake) and not (operator.py_kernels or operator.python_key_table)
    generated = ("Autograd[alias]", "ADInplaceOrView", "AutocastC") if defined else ()
    if not plain or any(not k.startswith(generated) for k in set(kernels) - _RUN_TIME_KERNELS):
        raise UncacheableError(
            f"the operator {name} has a kernel for tracing that cannot be read", Cause.CODE
        )
    effect = str(getattr(getattr(registered, "effect", None), "effect", None))
    label = f"{operator._schema} {sorted(map(str, operator.tags))} {kernels} {effect}"
    while_tracing = [getattr(defined, each, None) for each in _WHILE_TRACING]
    return label, [fake, rules, patches_for(operator), *while_tracing]


deep_digest, check_reads = _TorchReach().digest, _TorchReach().check_reads
