"""An exported program that is ready to call: its code, bound to its weights."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from graphkey._backends.inductor import exported
from graphkey._backends.inductor.inputs import InputChecker, bind_sizes, size_of, torch_dtype
from graphkey._backends.inductor.surroundings import autocast_dtype
from graphkey._backends.request import Request
from graphkey._base.errors import UsageError, changed_while_read
from graphkey._frontends.pt2.interface import Input, Interface
from graphkey._frontends.pt2.symbols import compiled


class Graph:
    """A request's program, with its parts made when they are first needed."""

    def __init__(self, request: Request) -> None:
        self.source = request.source
        self.interface = Interface.decode(request.summary.facts["interface"])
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


class Program:
    """Call it as the module that was exported. It computes no gradients."""

    def __init__(self, graph: Graph, code: Callable[..., Sequence[Any]] | None) -> None:
        """With no `code`, the graph runs on eager PyTorch."""
        self.graph, self.code = graph, code
        self._weights = graph.weights
        self._checker = InputChecker(graph.interface, graph.fixed)
        self._guards = [*map(compiled, getattr(code, "guards", ()))]
        self._layouts = [*map(_layout, self._weights)]
        self._addresses = [*map(torch.Tensor.data_ptr, self._weights)]
        kinds = {each.device.partition(":")[0] for each in graph.interface.inputs if each.device}
        self._autocast = [(kind, autocast_dtype(kind)) for kind in kinds]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        in_spec, out_spec = self._specs
        return pytree.tree_unflatten(self.call_flat(self._flatten(in_spec, args, kwargs)), out_spec)

    def call_flat(self, leaves: Sequence[Any]) -> Sequence[Any]:
        symbols = self._checker.check(leaves)
        if [*map(torch.Tensor.data_ptr, self._weights)] != self._addresses:
            self._check_weights()
        if self.code is None or not self._suits_the_code(symbols):
            with torch.no_grad():
                return self.graph.eager(*self._weights, *leaves)  # type: ignore[no-any-return]
        laid_out = [
            given if each.kind != "tensor" else _laid_out(given, each.strides, symbols)
            for each, given in zip(self.graph.interface.inputs, leaves, strict=True)
        ]
        outputs = self.code(*self._weights, *laid_out)
        for at in (at - len(self._weights) for at in getattr(self.code, "written", ())):
            if at >= 0 and laid_out[at] is not leaves[at]:
                leaves[at].detach().copy_(laid_out[at])
        return outputs

    def _suits_the_code(self, symbols: Mapping[str, int]) -> bool:
        """A valid call that Inductor did not foresee runs on eager PyTorch."""
        return (
            0 not in symbols.values()
            and all(guard(symbols) for guard in self._guards)
            and all(autocast_dtype(kind) == dtype for kind, dtype in self._autocast)
        )

    def _check_weights(self) -> None:
        """`module.to(...)` gives its tensors new memory, which the code would misread."""
        for paths, tensor, layout in zip(
            self.graph.interface.weights, self._weights, self._layouts, strict=True
        ):
            if _layout(tensor) != layout:
                raise UsageError(
                    f"the weight {paths[0]!r} has another type, shape or device by now."
                )
        self._addresses = [*map(torch.Tensor.data_ptr, self._weights)]

    @functools.cached_property
    def _specs(self) -> tuple[Any, Any]:
        if original := self.graph.source.original:
            return original.call_spec.in_spec, original.call_spec.out_spec
        interface = self.graph.interface
        return pytree.treespec_loads(interface.in_spec), _output_spec(interface)

    def _flatten(self, spec: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """An argument may come by position or by name, whichever way it was exported."""
        positional, keywords = spec.child(0), spec.child(1)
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


def _layout(tensor: Any) -> tuple[Any, ...]:
    return tensor.dtype, tensor.device, tensor.shape, tensor.stride()


def _laid_out(tensor: Any, formulas: Sequence[int | str], symbols: Mapping[str, int]) -> Any:
    """The tensor, or a copy with the strides that the code reads."""
    actual = tensor.stride()
    if actual == tuple(formulas) and not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    strides = [size_of(formula, symbols) for formula in formulas]
    steps = list(zip(tensor.shape, actual, strides, strict=True))
    if all(size == 1 or a == b for size, a, b in steps) and not (
        tensor.is_conj() or tensor.is_neg()
    ):
        return tensor
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    if torch._debug_has_internal_overlap(copy) == 1:
        raise UsageError(f"an input was compiled as an expanded tensor, with strides {strides}.")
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
