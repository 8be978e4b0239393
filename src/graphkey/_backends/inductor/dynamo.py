"""The backend for the graphs that Dynamo traces. Their weights are inputs already."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch.fx.experimental.symbolic_shapes import guard_float

from graphkey._backends.inductor import operators
from graphkey._backends.inductor.backend import AotInductor
from graphkey._backends.inductor.code import Code
from graphkey._backends.inductor.flat import replace_by_constant
from graphkey._backends.inductor.graphs import GraphDigest, formula, value_of
from graphkey._backends.protocol import Details, Made
from graphkey._backends.request import Request
from graphkey._base.errors import UncacheableError
from graphkey._frontends.pt2.symbols import compiled
from graphkey._identity.summary import Summary

if TYPE_CHECKING:
    from pathlib import Path


class Traced:
    """One graph of Dynamo's, with the inputs of the call that it was traced for."""

    def __init__(self, module: Any, examples: Sequence[Any]) -> None:
        """Raises UncacheableError."""
        self.module = module
        self._placeholders = list(module.graph.find_nodes(op="placeholder"))
        self.fakes = [*map(value_of, self._placeholders)]
        self.examples = [x.node.hint if isinstance(x, torch.SymInt) else x for x in examples]
        self._check_no_gradients()
        self._check_layouts()
        self._fix_floats()
        self.digest = GraphDigest(module)
        self._sizes = self._input_symbols()
        self._add_what_is_known_of_sizes()

    def summary(self) -> Summary:
        digest, named = self.digest.hex(), self.digest.operators
        return Summary(
            structure=digest,
            computation=digest,
            model=digest,
            format="fx",
            operators=sorted(map(str, named)),
            facts={
                "code": digest,
                "devices": " ".join(sorted(self.digest.devices)),
                "has halves": self.digest.has_halves,
            },
        )

    def satisfies(self, guards: Sequence[str]) -> bool:
        """If so, Dynamo checks them from now on, as it would have after a compile."""
        conditions = [*map(compiled, guards)]
        hints = {name: size.node.hint for name, size in self._sizes.items()}
        return all(holds(hints) for holds in conditions) and all(
            holds(self._sizes) for holds in conditions
        )

    def sizes_now(self) -> str:
        return " ".join(f"{name}={size.node.hint}" for name, size in sorted(self._sizes.items()))

    def _check_no_gradients(self) -> None:
        graph, enabled = self.module.graph, torch.is_grad_enabled()
        results = [value_of(node) for node in graph.output_node().all_input_nodes]
        traced = [
            x for x in results + self.fakes if isinstance(x, torch.Tensor) and x.requires_grad
        ]
        if any(
            x.grad_fn is not None and (x._version or any(x is r for r in results)) for x in traced
        ):
            raise UncacheableError("the graph needs gradients")
        switches = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        if switches and switches[-1].args != (enabled,):
            raise UncacheableError("the graph leaves gradients switched on or off")

    def _check_layouts(self) -> None:
        for fake, real in zip(self.fakes, self.examples, strict=True):
            if isinstance(fake, torch.Tensor):
                traced = [
                    getattr(getattr(n, "node", n), "hint", n) for n in (*fake.shape, *fake.stride())
                ]
                if traced != [*real.shape, *real.stride()]:
                    raise UncacheableError("the graph changes the shape of an input in place")

    def _fix_floats(self) -> None:
        """With dynamic shapes Dynamo passes Python floats in tensors. Guard on their values."""
        for node in list(self.module.graph.find_nodes(op="call_method", target="item")):
            value = value_of(node)
            if isinstance(value, torch.SymFloat) and value.node.has_hint():
                replace_by_constant(node, guard_float(value))
                self.module.graph.erase_node(node)
        self.module.recompile()

    def _input_symbols(self) -> dict[str, Any]:
        sizes = [x for x in self.fakes if isinstance(x, torch.SymInt) and x.node.expr.is_Symbol]
        if not all(size.node.has_hint() for size in sizes):
            raise UncacheableError("an input of the graph has a size that is unknown when tracing")
        return {formula(self.digest.symbols, size.node.expr): size for size in sizes}

    def _add_what_is_known_of_sizes(self) -> None:
        """Inductor simplifies with all that Dynamo's guards say, so its code relies on them."""
        if not self._sizes:
            return
        known, symbols = next(iter(self._sizes.values())).node.shape_env, self.digest.symbols
        own = {size.node.expr for size in self._sizes.values()}
        for name, size in sorted(self._sizes.items()):
            self.digest.add(f"{name} {known.var_to_range[size.node.expr]}")
        asserted = (each for group in known.deferred_runtime_asserts.values() for each in group)
        facts = (known.replace(each.expr) for each in (*known.guards, *asserted))
        for text in sorted({formula(symbols, fact) for fact in facts if fact.free_symbols & own}):
            self.digest.add(text)


class DynamoInductor(AotInductor):
    """`request.source.original` is a `Traced`."""

    formats = ("fx",)

    def keyed_model(self, request: Request) -> Mapping[str, str]:
        traced: Traced = request.source.original
        keyed = {**super().keyed_model(request), "traced by": "dynamo"}
        if self.has_custom_operators(request) or operators.has_foreign_decompositions():
            keyed |= operators.traced_operators(
                traced.module, traced.fakes, traced.digest.operators
            )
        return keyed

    def symbol_names(self, request: Request, module: Any) -> dict[str, str]:
        return dict(request.source.original.digest.symbols.names)

    def build(self, request: Request, folder: Path) -> Made:
        module = request.source.original.module
        return self.compile(request, module, folder), module

    def load(self, request: Request, folder: Path | str, details: Details) -> Any:
        module = request.source.original.module
        return Code(folder, details, lambda: module)

    def load_plain(self, request: Request) -> Any:
        return request.source.original.module

    def probe(self, request: Request, fresh: Any, stored: Code) -> str | None:
        traced: Traced = request.source.original
        if not traced.satisfies(stored.guards):
            return None
        weights = {at for at, x in enumerate(traced.examples) if isinstance(x, torch.nn.Parameter)}
        return self.compare(request, fresh, stored, traced.examples, weights)

    def run(self, *arguments: Any, **named: Any) -> NoReturn:
        raise NotImplementedError("Dynamo calls the code itself")
