"""Which code is PyTorch's own, and in which parts of it a program's changes count."""

import os
import re
import types
from typing import Any

import torch
from torch._C._dynamo.guards import dict_version

from graphkey._identity import looking
from graphkey._identity.holders import ABSENT, MODULE, OBJECT, TABLE, Change, Holder
from graphkey._identity.library import Library
from graphkey._identity.runtime import Runtime
from graphkey._identity.unproved import is_written_by_its_module

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
PACKAGES = ("torch", "functorch", "torchgen", "sympy", "typing_extensions")
_SKIPPED = {
    "only Dynamo runs it, and so a graph or a fact shows what came of it": r"""nn optim ao amp
        quantization distributions masked nested signal sparse _numpy compiler utils\._pytree
        utils\._cxx_pytree fx\._pytree""",
    "no compile runs it": r"""onnx jit hub serialization package multiprocessing profiler testing
        futures monitor _logging _jit_internal
        autograd\.profiler\w* distributed\.(?!tensor|_functional_coll)\w+
        utils\.(_filelock|data|tensorboard|cpp_extension|benchmark|serialization)""",
    "it matters only once the program's code runs": r"fx\._symbolic_trace\._wrapped_\w+",
    "settings and modes are keyed by their values": r"[\w.]*\._?config(_comms)? backends",
    "a key describes the devices": "cuda xpu mtia mps cpu accelerator random",
    "patched.py looks at operators": r"_VF _C _tensor functional linalg fft special ops",
    "a key has each custom operator": r"library _library\.(custom_ops|simple_registry)",
    "a key has each Triton kernel": r"_higher_order_ops\.triton_kernel_wrap\.kernel_side_table",
    "extensions.py keys it": r"""_inductor\.lowering\.((user_)?lowerings|_maybe_layout_constraints)
        _inductor\.codegen\.common\.(device_codegens|custom_backend_\w+)""",
    "it lists the operators that have been dispatched": r"_ops\.cached_ops",
    "it lists Inductor's own caches, or counts their hits": r"""_inductor\.remote_cache\.cache_stats
        _inductor\.utils\._registered_caches""",
    "it remembers a look into a table that counts": r"""[\w.]+\._dispatch_cache
        _inductor\.[\w.]+\._HEURISTIC_CACHE""",
    "it says what is being compiled": r"[\w.]+\.(graph_being_compiled|current_meta)",
    "it is a temporary path, which each job may set": r"""_inductor\.codecache\._HEADER_\w*DIR
        _inductor\.wrapper_benchmark\.PROFILE_(DIR|PATH)""",
    "it lists Python's own names": r"""fx\.graph\._illegal_names
        fx\.operator_schemas\._type_eval_globals""",
    "Inductor has generated it": r"_inductor\.runtime\.compile_tasks\.c\w{30,}",
}
_SKIPPED_PLACE = re.compile(rf"torch(\.({'|'.join(' '.join(_SKIPPED.values()).split())})\b.*)?")
# The homes of settings, patterns and operators, and of what DTensor makes for each operator.
_KEYED_APART = (
    "._config_module",
    ".pattern_matcher",
    "torch._ops",
    ".single_dim_strategy",
    "._op_schema",
)
# Dynamo leaves these in the module of a function that it has compiled, such as `torch.cond`'s.
_DYNAMOS_GLOBAL = re.compile(r"__\w+(?<!__)")
_FAKE_RULES = "torch._subclasses.fake_impls.op_implementations_dict"


class _Torch(Library):
    packages = ("torch",)
    dependencies = tuple(
        "filelock graphkey numpy packaging psutil setuptools tabulate tqdm triton".split()
    )
    variables = ("TORCH_", "TORCHDYNAMO_", "TORCHINDUCTOR_", "PYTORCH_", "INDUCTOR_", "AOT_")
    version_of = staticmethod(dict_version)

    def is_own_module(self, name: str) -> bool:
        return name.partition(".")[0] in (*PACKAGES, "triton")

    def is_own_file(self, file: str) -> bool:
        return file.startswith(TORCH_FOLDER)

    def skips(self, place: str) -> bool:
        return bool(_SKIPPED_PLACE.fullmatch(place))

    def is_state(self, change: Change) -> bool:
        holder, value = change.holder, change.value
        if (
            type(change.key) is str
            and holder.kind == MODULE
            and _DYNAMOS_GLOBAL.fullmatch(change.key)
        ):
            return True
        if value is ABSENT and holder.place == _FAKE_RULES:
            return self._is_dropped_by_an_export(change.key)
        if holder.place.startswith("torch._dynamo"):  # facts cover what a program tells it
            return not callable(holder.first(change.key)) or is_written_by_its_module(change)
        if (wrapped := self.stands_for(value)) is not value and wrapped is holder.first(change.key):
            return True
        is_new_on_an_object = holder.kind == OBJECT and holder.first(change.key) is ABSENT
        is_a_variable = is_new_on_an_object or (
            holder.kind != TABLE and is_written_by_its_module(change)
        )
        return is_a_variable and not self.is_foreign(value)

    def _is_dropped_by_an_export(self, operator: Any) -> bool:
        """`run_decompositions` drops these rules. Each operator is made of others with rules."""
        from graphkey._identity.fingerprints import is_one_of

        aten = torch.ops.aten
        dropped = [aten.item.default, aten.nonzero_numpy.default, aten._convolution.deprecated]
        return is_one_of(operator, dropped, self)

    def is_all_state(self, holder: Holder) -> bool:
        return holder.kind in (OBJECT, TABLE) and holder.place.startswith("torch._dynamo")

    def opens(self, value: Any) -> bool:
        home = looking.name_of(type(value))[0]
        return super().opens(value) and not (home.endswith(_KEYED_APART) or self.is_data(value))

    def code_in(self, value: Any) -> list[Any]:
        held = looking.attributes_of(value)
        is_a_kernel = looking.home_of(value).startswith("triton.")  # Inductor has some of its own
        return [held["fn"]] if is_a_kernel and "fn" in held else []

    def stands_for(self, value: Any) -> Any:
        """Dynamo keeps itself out of some of torch's functions."""
        is_a_function = type(value) is types.FunctionType
        is_dynamos = is_a_function and looking.home_of(value) == "torch._dynamo.eval_frame"
        return vars(value).get("__wrapped__", value) if is_dynamos else value

    def is_data(self, value: Any) -> bool:
        return looking.is_a(value, torch.Tensor)

    def has_generated(self, function: types.FunctionType) -> bool:
        """Inductor writes its wrappers with `exec`, and each method of its `DefaultHandler`."""
        is_a_wrapper = "__name__" not in function.__globals__ and "__wrapped__" in vars(function)
        return is_a_wrapper or function.__code__.co_names == ("_default",)


LIBRARY = _Torch()
RUNTIME = Runtime(LIBRARY)


def watch() -> None:
    """The hook for `torch` itself, as a program may change it long before it compiles."""
    RUNTIME.changes.watch()
