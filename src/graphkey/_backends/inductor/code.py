"""Compiled code, called as the graph that it was compiled from."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphkey._backends.protocol import Details

PACKAGE = "model.pt2"
Eager = Callable[[], Callable[..., Sequence[Any]]]
"""Makes the uncompiled graph, which is rarely needed and slow to make."""


def load_package(folder: os.PathLike[str] | str, device: int) -> Any:
    """The public loader would import Inductor, and run the C++ compiler to describe the CPU."""
    loader = torch._C._aoti.AOTIModelPackageLoader
    return loader(os.path.join(folder, PACKAGE), "model", False, 1, device)


class Code:
    """Takes and gives what the graph does. The caller has checked the inputs' types and sizes."""

    def __init__(self, folder: os.PathLike[str] | str, details: Details, eager: Eager) -> None:
        self._loader = load_package(folder, details["device"])
        self._eager = eager
        self._inputs, self._outputs = details["inputs"], details["outputs"]
        self._all_tensors = all(kind == "tensor" for kind in self._inputs + self._outputs)
        self.written: list[int] = details["written"]  # the inputs that it changes
        self.guards: list[str] = details["guards"]  # what Inductor assumed of their sizes

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        if self.written and self._writes_to_shared_memory(inputs):
            with torch.no_grad():
                return self._eager()(*inputs)
        given = list(inputs) if self._all_tensors else self._as_tensors(inputs)
        # Its casts are compiled in, and the kernels that it calls must not add more.
        with torch._C._DisableAutocast(), torch._C._AutoDispatchBelowADInplaceOrView():
            results: list[Any] = self._loader.boxed_run(given)
        if self.written:
            changed = [inputs[at] for at in self.written if not inputs[at].is_inference()]
            torch.autograd.graph.increment_version(changed)
        return results if self._all_tensors else self._from_tensors(results)

    def _writes_to_shared_memory(self, inputs: Sequence[Any]) -> bool:
        """The code takes each input that it changes to overlap no other."""
        storages = [isinstance(x, torch.Tensor) and x.untyped_storage().data_ptr() for x in inputs]
        return any(storages.count(storages[at]) > 1 for at in self.written)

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
