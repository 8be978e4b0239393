"""The call with which Inductor hands one of Dynamo's graphs to AOTAutograd."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from graphkey._runtimes.torch.machine import device_name


class Call:
    def __init__(
        self, function: Callable[..., Any], module: Any, inputs: Any, named: dict[str, Any]
    ) -> None:
        self._function, self._module, self.inputs, self.named = (
            function,
            module,
            inputs,
            dict(named),
        )
        self.graph = module.gm if isinstance(module, torch._dynamo.utils.GmWrapper) else module
        if passes := named.get("pre_grad_passes"):
            done: list[Any] = []  # they change the graph in place, and a call may be made again

            def once(*arguments: Any) -> Any:
                done[:] = done or [passes(*arguments)]
                return done[0]

            self.named["pre_grad_passes"] = once

    def __call__(self) -> Any:
        return self._function(self._module, self.inputs, **self.named)

    def graphs(self) -> list[Any]:
        return [each for each in self.graph.modules() if isinstance(each, torch.fx.GraphModule)]

    def nodes(self) -> Iterator[Any]:
        return (node for each in self.graphs() for node in each.graph.nodes)

    def devices(self) -> list[str]:
        values = [*self.inputs, *(node.meta.get("example_value") for node in self.nodes())]
        return sorted(
            {device_name(x.device) for x in values if isinstance(x, torch.Tensor)} - {"meta"}
        )

    def fakes(self) -> list[Any]:
        """The inputs with their sizes and none of their values, as AOTAutograd will see them."""
        context = torch._guards.TracingContext.get()
        mode, known = context.fake_mode, context.tensor_to_context

        def fake(x: Any) -> Any:
            if not isinstance(x, torch.Tensor) or isinstance(x, torch._subclasses.FakeTensor):
                return x
            if x not in known:
                return mode.from_tensor(x, static_shapes=self.named.get("ignore_shape_env"))
            how = {"symbolic_context": known[x], "source": known[x].tensor_source, "trace": False}
            return mode.from_tensor(x, static_shapes=False, **how)

        return [*map(fake, self.inputs)]

    def has_gradients(self) -> bool:
        results = self.graph.graph.output_node().all_input_nodes
        return any(getattr(x.meta.get("example_value"), "requires_grad", False) for x in results)

    def held(self) -> list[Any]:
        """The tensors that are part of the graph. AOTAutograd passes them before its inputs."""
        listings = (self.graph.named_parameters, self.graph.named_buffers)
        return [x for listed in listings for _, x in listed(remove_duplicate=False)]

    def takes_lists(self) -> bool:
        return self.graph is not self._module

    def sizes(self) -> list[Any]:
        """The inputs that are sizes which may vary."""
        sizes = (x for x in self.inputs if isinstance(x, torch.SymInt))
        return [size for size in sizes if size.node.hint is not None]

    def guards(self) -> str:
        """All that is assumed of those by now, as an expression."""
        if not (sizes := self.sizes()):
            return ""
        known = sizes[0].node.shape_env
        return known.produce_guards_expression(sizes, guards=known.get_pruned_guards(sizes)) or ""

    def satisfies(self, guards: str) -> bool:
        """Nothing is guarded on by asking."""
        sizes = self.sizes()
        hints = [size.node.hint for size in sizes]
        return not guards or bool(sizes[0].node.shape_env.evaluate_guards_expression(guards, hints))
