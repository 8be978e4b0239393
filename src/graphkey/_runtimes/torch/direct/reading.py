"""Reads facts about a frame, with the steps and the descriptions that PyTorch's values need."""

import re
import types
from typing import Any, NamedTuple

import torch
from torch._dynamo import trace_rules
from torch.utils import _pytree as pytree

from graphkey._identity import facts, looking
from graphkey._identity.facts import ROOT, Fact, Text
from graphkey._runtimes.torch.content import LITERALS, deep_digest, is_trusted_file
from graphkey._runtimes.torch.custom import OPERATORS
from graphkey._runtimes.torch.direct import assuming, optimizers
from graphkey._runtimes.torch.naming import place_of

# Where Dynamo keeps the functions that a program has told it to treat in another way.
_REGISTERS = """_allowed_callable_ids _disallowed_callable_ids _nonstrict_trace_callable_ids
    _leaf_function_ids _polyfilled_function_ids""".split()
STATIC = "_dynamo_static_input_type"
_OWN_ID = "_torchdynamo_wrapper_id"  # by which Dynamo tells its wrapper from one around that
_BY_THEIR_TEXT = (torch.finfo, torch.iinfo, torch.DispatchKeySet)


class Frame(NamedTuple):
    code: types.CodeType
    scope: dict[str, Any]
    variables: dict[str, Any]
    builtins: dict[str, Any]


class Reader(facts.Reader):
    literals = LITERALS
    incidental = facts.Reader.incidental | {
        "___needs_generation_tag_patch",
        "___needs_mutation_patch",
        _OWN_ID,
        STATIC,
    }

    def __init__(self, frame: Frame, methods_in_use: str | None = None) -> None:
        roots = {"locals": frame.variables, "globals": frame.scope, "builtins": frame.builtins}
        super().__init__(roots)
        self.methods_in_use = None if methods_in_use is None else set(methods_in_use.split())
        self.steps["call"] = lambda function, given: assuming.call_ahead(function, *given)
        self._storages: dict[int, int] = {}
        registers = (getattr(trace_rules, name, None) for name in _REGISTERS)
        self._registers = [each and each.function_ids for each in registers]
        self.steps["with its state"] = optimizers.with_its_state
        self.steps["current stream"] = _current_stream
        self.steps |= {"tensor": self._tensor, "digest": lambda value, _: Text(deep_digest(value))}

    def is_own_file(self, file: str) -> bool:
        return is_trusted_file(file)

    def describe(self, value: Any) -> str:
        kind = type(value)
        if kind is torch.dtype or kind is torch.device:
            return str(value)
        if kind in LITERALS:
            return super().describe(value)
        if kind is types.FunctionType or kind is types.BuiltinFunctionType:
            return super().describe(value) + self._treatment(value)
        if issubclass(kind, type):
            return super().describe(value) + (
                " in trees" if value in pytree.SUPPORTED_NODES else ""
            )
        if issubclass(kind, OPERATORS):
            return f"operator {value}"
        if issubclass(kind, torch._ops.HigherOrderOperator):
            return f"operator {value.name()}"
        if issubclass(kind, torch.Stream):
            return f"stream {value.stream_id} of {value.device}"
        if is_a_card(value):  # without what tells it from another of its model
            told = re.sub(r", (uuid|pci_\w+)=[^,)]*", "", repr(value))
            return f"a card {facts.digest(told)}"
        if is_told_by_its_text(value):
            return f"a {kind.__qualname__} {facts.digest(repr(value))}"
        return super().describe(value)

    def _treatment(self, function: Any) -> str:
        """Dynamo lists torch's own functions as it goes, and so says nothing by that."""
        home = str(getattr(function, "__module__", ""))
        listed = (at for at, ids in enumerate(self._registers) if ids and id(function) in ids)
        marks = "".join(f" +{at}" for at in listed if at == 1 or not home.startswith("torch"))
        return f"{marks} wraps" if getattr(function, _OWN_ID, None) == id(function) else marks

    def _tensor(self, tensor: Any, free: list[int] | None) -> Text:
        """`free` lists the dimensions that Dynamo's guards look after, with the strides."""
        with torch._C.DisableTorchFunction():
            if tensor.layout is not torch.strided or tensor.is_nested:
                raise TypeError
            sizes = ("?" if at in (free or ()) else str(n) for at, n in enumerate(tensor.shape))
            storage = tensor.untyped_storage()._cdata
            parts = (
                tensor.device,
                tensor.requires_grad,
                tensor.stride() if free is None else "",
                tensor.storage_offset(),
                self._storages.setdefault(storage, self.at),
                tensor.is_leaf,
                tensor._is_view(),
                bool(tensor._backward_hooks),
                # A trace marks a parameter that has no mark, even if it then begins again.
                vars(tensor).get(STATIC)
                or (isinstance(tensor, torch.nn.Parameter) and "unguarded"),
                torch._C._dispatch_keys(tensor).raw_repr(),
            )
            dtype = str(tensor.dtype).removeprefix("torch.")
        return Text(f"{dtype}[{','.join(sizes)}] {' '.join(map(str, parts))}")


def is_a_card(value: Any) -> bool:
    return looking.name_of(type(value))[1] == "_CudaDeviceProperties"


def is_told_by_its_text(value: Any) -> bool:
    kind = type(value)
    module, name = looking.name_of(kind)
    is_a_number = module == "numpy" and name != "ndarray"
    is_an_enum = "__entries" in looking.members_of(kind)  # of pybind11's
    return is_a_number or is_an_enum or issubclass(kind, _BY_THEIR_TEXT)


def _current_stream(_: None, device: str) -> Any:
    """Every trace on a machine with a GPU asks for it, and so starts the driver as this does."""
    return torch.accelerator.current_stream(torch.device(device))


def what_changed(listed: list[Fact], at: int, reader: Reader, found: str) -> str:
    """In words, once `reader` has read the fact at `at` and `found` something else."""
    parent, step, _, expected = listed[at]
    value = reader.values[at]
    if isinstance(code := getattr(value, "__code__", value), types.CodeType):
        return f"{place_of(code)} changed"
    if step == "hash seed":
        return "the seed of Python's hashes changed"
    if step == "subclass":
        classes = (reader.values[parent], reader.values[listed[at][2]])
        return "`{}` is registered otherwise with `{}`".format(*(each.__name__ for each in classes))
    if not (way := _way_to(listed, at, reader)):
        return "a variable that it read is gone"
    if step == "names":
        return f"`{way}` has other attributes"
    pair = tuple(text.partition(" ")[0] for text in (expected, found))
    shown = (step == "tensor" or {*pair} <= {"True", "False", "None"}) and pair[0] != pair[1]
    return f"`{way}` changed" + (f" from {pair[0]} to {pair[1]}" if shown else "")


def _way_to(listed: list[Fact], at: int, reader: Reader) -> str:
    """As the program would spell it. The names come from its live objects."""
    parent, step, argument, _ = listed[at]
    if parent == ROOT:
        return argument if step in ("module", "import") else ""
    way, holder = _way_to(listed, parent, reader), reader.values[parent]
    try:
        if step == "member":
            step, argument = "attribute", reader.names_of(holder)[argument]
        elif step == "item" and isinstance(holder, dict):
            argument = facts.keys_of(holder)[argument]
        elif step == "find":
            step, argument = "item", next(k for k in holder if reader.key_text(k) == argument)
    except (LookupError, StopIteration, AttributeError):
        return way
    if isinstance(holder, type):
        way = holder.__qualname__
    inside = re.sub(r"\._(modules|parameters|buffers)$", "", way)
    if step in ("attribute", "stored attribute") or (step in ("get", "item") and inside != way):
        return f"{inside}.{argument}"
    if step in ("get", "item"):
        return f"{way.removesuffix('._data')}[{argument!r}]" if way else str(argument)
    return f"{way}()" if step == "call" else way
