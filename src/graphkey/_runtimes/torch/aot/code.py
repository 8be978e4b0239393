"""Compiled code, called as the graph that it was compiled from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from graphkey._models.backends.required import Details
from graphkey._runtimes.torch.aot.library import load_library


class Code:
    """Takes and gives what the graph does. The caller has checked that the inputs suit it."""

    def __init__(self, folder: Path, details: Details) -> None:
        self._run = load_library(folder, details["device"])
        self._inputs, self._outputs = details["inputs"], details["outputs"]
        self._all_tensors = all(kind == "tensor" for kind in self._inputs + self._outputs)
        self.written: list[int] = details["written"]  # the inputs that it changes
        self.guards: list[str] = details["guards"]  # what Inductor assumed of their sizes
        self.threads: int = details["threads"]  # how many it starts, or 0 if it asks

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        given = list(inputs) if self._all_tensors else self._as_tensors(inputs)
        # Its casts are compiled in, and the kernels that it calls must not add more.
        with torch._C._DisableAutocast(), torch._C._AutoDispatchBelowADInplaceOrView():
            results = self._run(given)
        if self.written:
            changed = [inputs[at] for at in self.written if not inputs[at].is_inference()]
            torch.autograd.graph.increment_version(changed)
        return results if self._all_tensors else self._from_tensors(results)

    def _as_tensors(self, inputs: Sequence[Any]) -> list[Any]:
        return [
            value
            if kind == "tensor"
            else torch.empty((value, 0), dtype=torch.float32, device="cpu")
            for kind, value in zip(self._inputs, inputs, strict=True)
            if kind != "unused"
        ]

    def _from_tensors(self, tensors: list[Any]) -> list[Any]:
        results = iter(tensors)
        return [
            next(results)
            if kind == "tensor"
            else next(results).item()
            if kind == "item"
            else kind[0]
            for kind in self._outputs
        ]
