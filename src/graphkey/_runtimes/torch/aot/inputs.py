"""Checks a call's inputs against what a program was exported for. Compiled code checks nothing."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphkey._base.errors import UsageError
from graphkey._base.units import format_shape
from graphkey._runtimes.torch.pt2.interface import Input, Interface
from graphkey._runtimes.torch.pt2.symbols import compiled
from graphkey.plugin import ModelError


def torch_dtype(name: str) -> Any:
    suffix = "fnu" if name == "float8e8m0" else ""
    return getattr(torch, name.replace("float8", "float8_") + suffix)


def size_of(size: int | str, symbols: Mapping[str, int]) -> int:
    return size if isinstance(size, int) else int(compiled(size)(symbols))


class InputChecker:
    """`fixed` holds the values of the symbols that the caller's `shapes` decided."""

    def __init__(self, interface: Interface, fixed: Mapping[str, int]) -> None:
        self._interface = interface
        self._fixed = fixed
        self._types = [
            (torch_dtype(each.dtype), torch.device(each.device)) if each.device else None
            for each in interface.inputs
        ]

    def check(self, leaves: Sequence[Any]) -> dict[str, int]:
        """The value of each symbol. Raises UsageError, naming the input that does not fit."""
        symbols = dict(self._fixed)
        for wanted, types, given in zip(self._interface.inputs, self._types, leaves, strict=True):
            if types:
                _check_tensor(wanted.name, *types, given)
                bind_sizes(wanted, tuple(given.shape), symbols, self._interface)
            elif wanted.kind == "size" and type(given) is int:
                bind_sizes(wanted, (given,), symbols, self._interface)
            elif wanted.kind == "size":
                raise UsageError(f"input {wanted.name!r} must be an int, not {_kind(given)}.")
            elif type(given) is not type(wanted.value) or repr(given) != repr(wanted.value):
                shown = repr(given) if isinstance(given, int | float | str | None) else _kind(given)
                raise UsageError(
                    f"input {wanted.name!r} was compiled as {wanted.value!r}, not {shown}."
                )
        if self._interface.guards:
            self._check_guards({f"i{at}": given for at, given in enumerate(leaves)})
        return symbols

    def _check_guards(self, values: dict[str, Any]) -> None:
        inputs = self._interface.inputs
        for guard in self._interface.guards:
            if not compiled(guard)(values):
                spelled = re.sub(r"\bi(\d+)\b", lambda found: inputs[int(found[1])].name, guard)
                raise UsageError(f"the program was compiled only for inputs with {spelled}.")


def bind_sizes(
    wanted: Input, shape: tuple[int, ...], symbols: dict[str, int], interface: Interface
) -> None:
    """Adds the symbols that this shape decides, and checks it against those that are known."""
    if shape == tuple(wanted.sizes):
        return
    problem = "" if len(shape) == len(wanted.sizes) else "it has another number of dimensions"
    for axis, (size, actual) in enumerate(zip(wanted.sizes, shape, strict=False)):
        try:
            needed = size_of(size, symbols)
        except KeyError as unknown:
            needed = _solve(str(size), unknown.args[0], actual, symbols)
            low, high = interface.ranges.get(unknown.args[0], (None, None))
            # torch reasons as if a size were at least 2, and then allows 0 and 1 as well.
            low = 0 if low is None or low <= 2 else low
            if not low <= symbols[unknown.args[0]] <= (actual if high is None else high):
                limits = (size_of(size, symbols | {unknown.args[0]: n}) for n in (low, high or low))
                problem = f"dimension {axis} must be " + (
                    "from {} to {}" if high else "at least {}"
                ).format(*limits)
        if needed != actual:
            problem = problem or f"dimension {axis} must be {needed}"
    if problem:
        raise UsageError(
            f"input {wanted.name!r} was compiled as {format_shape(wanted.sizes)}, "
            f"so it cannot be {format_shape(shape)}: {problem}."
        )


def _solve(formula: str, symbol: str, actual: int, symbols: dict[str, int]) -> int:
    """Export allows only sizes that grow in a straight line with one symbol."""
    try:
        at_zero, at_one = (size_of(formula, symbols | {symbol: n}) for n in (0, 1))
        symbols[symbol] = (actual - at_zero) // (at_one - at_zero)
    except (KeyError, ZeroDivisionError) as error:
        raise ModelError(f"an input's size, {formula}, cannot be solved") from error
    return size_of(formula, symbols)


def _check_tensor(name: str, dtype: Any, device: Any, given: Any) -> None:
    if not isinstance(given, torch.Tensor) or given.is_nested:
        raise UsageError(f"input {name!r} must be a plain tensor, not {_kind(given)}.")
    if given.dtype != dtype or given.device != device:
        raise UsageError(
            f"input {name!r} was compiled as {dtype} on {device}, "
            f"so it cannot be {given.dtype} on {given.device}."
        )


def _kind(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
