"""An exported program that is ready to call: its code, bound to its weights."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from graphkey._base.errors import UsageError, changed_while_read
from graphkey._runtimes.torch.aot import exported
from graphkey._runtimes.torch.aot.code import Code
from graphkey._runtimes.torch.aot.inputs import InputChecker, bind_sizes, size_of, torch_dtype
from graphkey._runtimes.torch.aot.tensors import is_dense, is_lazy, is_plain, overlap
from graphkey._runtimes.torch.modes import modes_of_a_call
from graphkey._runtimes.torch.pt2.interface import Input, Interface
from graphkey._runtimes.torch.pt2.symbols import compiled
from graphkey.plugin import Request


class Graph:
    """A request's program, with its parts made when they are first needed."""

    def __init__(self, request: Request) -> None:
        self.source = request.source
        self.interface = Interface.decode(request.summary.facts["interface"])
        self.reads_strides = any("as_strided" in name for name in request.summary.operators)
        self.fixed: dict[str, int] = {}
        for each in self.interface.inputs:
            if each.name in request.shapes and each.kind == "tensor":
                bind_sizes(each, request.shapes[each.name], self.fixed, self.interface)

    @functools.cached_property
    def tensors(self) -> dict[str, Any]:
        tensors = exported.tensors_by_path(self.source)
        if not self.source.same_stamps_now():
            raise changed_while_read(self.source.name)
        return tensors

    @functools.cached_property
    def weights(self) -> list[Any]:
        return [self.tensors[paths[0]] for paths in self.interface.weights]

    def module(self) -> Any:
        return exported.module_with_weights(self.source, self.interface, self.tensors, self.fixed)

    @functools.cached_property
    def eager(self) -> Any:
        """A function of the weights, then the inputs."""
        return exported.with_weights_as_inputs(self.module(), self.interface)

    def examples(self) -> list[Any]:
        """The inputs that it was exported with, or else made-up ones: a file's are a pickle."""
        if not self.fixed and (given := getattr(self.source.original, "example_inputs", None)):
            return list(pytree.tree_leaves(given))
        lowest = {name: max(low or 0, 2) for name, (low, _) in self.interface.ranges.items()}
        symbols, random = lowest | self.interface.hints | self.fixed, torch.Generator()
        return [
            _made_up(each, symbols, random.manual_seed(at))
            for at, each in enumerate(self.interface.inputs)
        ]


class Unsuited(Exception):
    """A valid call that the code was not compiled for, or that fails in it."""


class Program:
    """Call it as the module that was exported. It computes no gradients."""

    def __init__(self, graph: Graph, code: Code | None) -> None:
        """With no `code`, the graph runs on eager PyTorch."""
        self.graph, self.weights = graph, graph.weights
        self._checker = InputChecker(graph.interface, graph.fixed)
        self._layouts, self._modes = [*map(_layout, self.weights)], modes_of_a_call()
        self.use(code)

    def use(self, code: Code | None) -> None:
        self._guards = [*map(compiled, code.guards if code else ())]
        self.code = code

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.nested(self.call_flat(self.flattened(args, kwargs)))

    def nested(self, outputs: Sequence[Any]) -> Any:
        return pytree.tree_unflatten(outputs, self._specs[1])

    def call_flat(self, leaves: Sequence[Any]) -> Sequence[Any]:
        with contextlib.suppress(Unsuited):
            return self.call_code(self.weights, leaves)
        with torch.no_grad():
            return self.graph.eager(*self.weights, *leaves)  # type: ignore[no-any-return]

    def call_code(self, weights: Sequence[Any], leaves: Sequence[Any]) -> Sequence[Any]:
        """Raises Unsuited, with nothing changed, for what has to run on eager PyTorch."""
        symbols, code = self._checker.check(leaves), self.code
        if code is None or not self._suits(code, weights, leaves, symbols):
            raise Unsuited
        laid_out = [
            given if each.kind != "tensor" else _laid_out(given, each.strides, symbols)
            for each, given in zip(self.graph.interface.inputs, leaves, strict=True)
        ]
        copies = [new for new, given in zip(laid_out, leaves, strict=True) if new is not given]
        inputs = [*weights, *laid_out]
        if (copies and code.written) or any(_is_shared(at, inputs) for at in code.written):
            raise Unsuited
        if self.graph.reads_strides and (copies or any(map(_is_a_part, inputs))):
            raise Unsuited
        try:
            outputs = code(*inputs)
        except RuntimeError:
            # Eager raises the error by its own type and words, on copies of what may be half done.
            if not code.written:
                raise Unsuited from None
            with torch.no_grad():
                self.graph.eager(
                    *(x.clone() if at in code.written else x for at, x in enumerate(inputs))
                )
            raise
        if any(torch.is_tensor(y) and overlap(x, y) for x in copies for y in outputs):
            raise Unsuited  # a view of the copy, and not of the caller's tensor
        return outputs

    def _suits(
        self, code: Code, weights: Sequence[Any], leaves: Sequence[Any], symbols: Mapping[str, int]
    ) -> bool:
        return (
            0 not in symbols.values()
            and all(guard(symbols) for guard in self._guards)
            and modes_of_a_call() == self._modes
            and torch.get_num_threads() >= code.threads  # a forked worker has one, and no pool
            and all(is_plain(x) for x in leaves if isinstance(x, torch.Tensor))
            and [*map(_layout, weights)] == self._layouts
        )

    @functools.cached_property
    def _specs(self) -> tuple[Any, Any]:
        if original := self.graph.source.original:
            return original.call_spec.in_spec, original.call_spec.out_spec
        interface = self.graph.interface
        return pytree.treespec_loads(interface.in_spec), _output_spec(interface)

    def flattened(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """An argument may come by position or by name, whichever way it was exported."""
        positional, keywords = self._specs[0].child(0), self._specs[0].child(1)
        names = self.graph.interface.argument_names[: positional.num_children]
        names += [f"args_{at}" for at in range(len(names), positional.num_children)]
        names += keywords.context
        given = dict(zip(names, args, strict=False)) | kwargs
        if len(given) < len(args) + len(kwargs) or given.keys() != set(names):
            odd = sorted(given.keys() ^ set(names))
            problem = (
                f"{odd[0]!r} is {'missing' if odd[0] in names else 'not one'}"
                if odd
                else "too many were given"
            )
            raise UsageError(
                f"the program was compiled for the arguments {', '.join(names)}; {problem}."
            )
        leaves = []
        for at, name in enumerate(names):
            child = (
                positional.child(at)
                if at < positional.num_children
                else keywords.child(at - positional.num_children)
            )
            try:
                leaves += child.flatten_up_to(given[name])
            except (ValueError, TypeError) as error:
                raise UsageError(
                    f"the argument {name!r} is not nested as it was compiled: {error}"
                ) from error
        return leaves


def _output_spec(interface: Interface) -> Any:
    """If the outputs' class is not imported, they come as a dict by name."""
    try:
        return pytree.treespec_loads(interface.out_spec)
    except NotImplementedError:
        return pytree.tree_structure(dict.fromkeys(interface.outputs, 0))


def _layout(tensor: Any) -> tuple[Any, ...] | None:
    if not is_plain(tensor) or is_lazy(tensor):
        return None
    return tensor.dtype, tensor.device, tensor.shape, tensor.stride()


def _is_shared(at: int, inputs: Sequence[Any]) -> bool:
    """The code takes each input that it changes to overlap no other."""
    others = (x for place, x in enumerate(inputs) if place != at and torch.is_tensor(x))
    return any(overlap(inputs[at], other) for other in others)


def _is_a_part(tensor: Any) -> bool:
    return bool(torch.is_tensor(tensor) and tensor.untyped_storage().nbytes() != tensor.nbytes)


def _laid_out(tensor: Any, formulas: Sequence[int | str], symbols: Mapping[str, int]) -> Any:
    """The tensor, or a copy with the strides that the code reads."""
    actual, lazy = tensor.stride(), is_lazy(tensor)
    if actual == tuple(formulas) and not lazy:
        return tensor
    strides = [size_of(formula, symbols) for formula in formulas]
    steps = zip(tensor.shape, actual, strides, strict=True)
    if all(size == 1 or a == b for size, a, b in steps) and not lazy:
        return tensor
    if not is_dense(tensor.shape, strides):
        raise Unsuited  # two elements of the copy might be one
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    return copy.copy_(tensor.detach())


def _made_up(wanted: Input, symbols: Mapping[str, int], random: Any) -> Any:
    sizes, strides = (
        [size_of(n, symbols) for n in part] for part in (wanted.sizes, wanted.strides)
    )
    if wanted.kind != "tensor":
        return sizes[0] if sizes else wanted.value
    dtype = torch_dtype(wanted.dtype)
    span = 0 if 0 in sizes else 1 + sum((n - 1) * s for n, s in zip(sizes, strides, strict=True))
    numbers = (
        torch.randn(span, generator=random, device="cpu")
        if dtype.is_floating_point
        else torch.ones(span)
    )
    return numbers.to(wanted.device, dtype).as_strided(sizes, strides)
