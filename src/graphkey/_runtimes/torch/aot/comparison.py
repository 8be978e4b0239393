"""Runs compiled code beside eager PyTorch, on copies of the inputs that either may change."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from graphkey._models.backends.probe import Differed, compare_outputs

Flat = Callable[..., Sequence[Any]]

# Inductor keeps float32 between the operators that it fuses, where eager rounds to half each time.
_SLACK_FOR_LOW_PRECISION = 100
_HALVES = (torch.float16, torch.bfloat16)


def compare_with_eager(
    eager: Flat, compiled: Flat, inputs: Sequence[Any], shared: Collection[int], *, coarse: bool
) -> str | None:
    """Empty if they agree, else how they differ. None if eager fails or draws random numbers.

    The inputs at the positions in `shared` are known to be only read, and are not copied.
    """
    gpus = sorted({x.device.index for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda})
    with torch.no_grad(), torch.random.fork_rng(gpus):
        before = _random_state(gpus)
        try:
            # Eager goes first: it refuses a bad index, where compiled code may abort.
            expected = _observe(eager, inputs, shared)
        except Exception:
            return None
        if not all(map(torch.equal, before, _random_state(gpus))):
            return None
        try:
            actual = _observe(compiled, inputs, shared)
        except Exception as error:
            return f"it fails to run: {error}"
    coarse |= any(isinstance(x, torch.Tensor) and x.dtype in _HALVES for x in inputs)
    verdict = compare_outputs(expected, actual, _SLACK_FOR_LOW_PRECISION if coarse else 1)
    return verdict.how if isinstance(verdict, Differed) else ""


def _observe(function: Flat, inputs: Sequence[Any], shared: Collection[int]) -> dict[str, Any]:
    """All that a caller could see: the outputs, the inputs afterwards, and what is a view."""
    given = [x if at in shared else _copy(x) for at, x in enumerate(inputs)]
    outputs = list(function(*given))
    seen = {f"output {at}": _numbers(x) for at, x in enumerate(outputs)}
    seen |= {f"input {at}": _numbers(x) for at, x in enumerate(given) if at not in shared}
    storages = [
        x.untyped_storage().data_ptr() if isinstance(x, torch.Tensor) and x.numel() else -1 - at
        for at, x in enumerate(given + outputs)
    ]
    return seen | {"which outputs are views": [*map(storages.index, storages[len(given) :])]}


def _copy(value: Any) -> Any:
    """With its strides, which `clone` keeps only for a dense tensor."""
    if not isinstance(value, torch.Tensor):
        return value
    steps = zip(value.shape, value.stride(), strict=True)
    span = value.numel() and 1 + sum((size - 1) * stride for size, stride in steps)
    return value.detach().as_strided([span], [1]).clone().as_strided(value.shape, value.stride())


def _numbers(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().cpu().resolve_conj().resolve_neg()
    value = torch.view_as_real(value) if value.is_complex() else value
    return (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy()


def _random_state(gpus: list[int]) -> list[Any]:
    return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
