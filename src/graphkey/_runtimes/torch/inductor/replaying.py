"""Compiles a graph that a program wrote down, in a process that does not have the program.

PyTorch's keys inside the entry are worked out here anew. So if this is not the program's graph in
every detail, the program does not find the result, and compiles.
"""

from typing import Any

import torch

from graphkey._runtimes.torch.inductor.call import Call
from graphkey._runtimes.torch.inductor.growing import Growth
from graphkey._runtimes.torch.inductor.job import Compiled, GraphJob
from graphkey._runtimes.torch.inductor.starting import thread
from graphkey._runtimes.torch.inductor.writing import read_graph
from graphkey._runtimes.torch.library import RUNTIME
from graphkey.plugin import Act, Cause, Key, Outcome, OwnError, Subject, UncacheableError


class _ReplayedJob(GraphJob):
    def __init__(self, call: Call, recorded: dict[str, Any]) -> None:
        super().__init__(call, Subject(recorded["source"]["name"], "inductor"))
        self._recorded = recorded

    def key_for(self, *, portable: bool) -> Key:
        here, theirs = super().key_for(portable=portable).components, self._recorded["components"]
        keyed = (n for n in {**here, **theirs} if n.startswith(("option ", "torch's")))
        if lost := [name for name in keyed if here.get(name) != theirs.get(name)]:
            raise UncacheableError(
                f"another process does not get its {', '.join(lost)}", Cause.STATE
            )
        kept = {n: text for n, text in theirs.items() if not n.startswith(("target ", "namespace"))}
        machine = {n: text for n, text in here.items() if n.startswith("target ")}
        return Key(kept | machine, self._recorded["source"])

    def _served_by(self, growth: Growth) -> Compiled:
        """No backward pass runs here, so its graph is compiled at once if the entry lacks it."""
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            return super()._served_by(growth)


@RUNTIME.changes.by_the_library()
def replay(recorded: dict[str, Any], act: Act) -> Outcome[Any]:
    try:
        return _compile(recorded, act)
    except torch._dynamo.exc.TensorifyScalarRestartAnalysis:
        # With `dynamic=True`, a first try only notes which floats stay fixed, as the program's did.
        return _compile(recorded, act)
    finally:
        torch._dynamo.symbolic_convert.TensorifyState.clear()


def _compile(recorded: dict[str, Any], act: Act) -> Outcome[Any]:
    from torch._inductor.compile_fx import compile_fx

    outcomes = []

    def compile_graph(*given: Any) -> Any:
        try:
            outcomes.append(act(_ReplayedJob(Call(*given), recorded)))
        except OwnError as carried:
            raise carried.error from None
        return _never_called

    mode, graph, inputs = read_graph(recorded["graph"])
    thread.compile_graph = compile_graph
    try:
        with torch._guards.tracing(torch._guards.TracingContext(mode)):
            compile_fx(graph, inputs)
    finally:
        thread.compile_graph = None
    if not outcomes:
        raise UncacheableError("Inductor did not compile it", Cause.RUNTIME)
    return outcomes[0]


def _never_called(*inputs: Any) -> None:
    raise RuntimeError("a graph that was compiled from a recording cannot be run")
