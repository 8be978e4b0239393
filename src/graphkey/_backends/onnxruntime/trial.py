"""Runs two sessions on made-up inputs, and compares what they give."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkey._base.errors import GraphkeyError, one_line

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
# Optimizing reorders arithmetic. This much of an output's largest value is rounding.
_TOLERANCE = {2: 1e-2, 4: 1e-3, 8: 1e-6}


def compare_sessions(
    first: Any, second: Any, *, shapes: Mapping[str, tuple[int, ...]], random: bool
) -> float | None:
    """The largest difference between their outputs. Raises if it is more than rounding."""
    for part in ("inputs", "outputs", "overridable_initializers"):
        listed = [[(a.name, a.type) for a in getattr(s, f"get_{part}")()] for s in (first, second)]
        if listed[0] != listed[1]:
            raise GraphkeyError(f"verification failed: the {part} differ: {listed[0]}, {listed[1]}")
    failure: Exception | None = None
    # No one choice suits every model: integers may be indices, lengths or masks.
    for size, integer in ((3, 1), (1, 1), (1, 0), (32, 1)):
        try:
            feeds = {
                given.name: _made_up(given.type, shapes.get(given.name, given.shape), size, integer)
                for given in first.get_inputs()
            }
            expected = first.run(None, feeds)
        except Exception as error:
            failure = error
            continue
        try:
            actual = second.run(None, feeds)
        except Exception as error:
            raise GraphkeyError(f"verification failed: {one_line(error)}") from error
        return None if random else _difference(expected, actual)
    assert failure is not None
    raise GraphkeyError(
        f"cannot verify: the model does not run on made-up inputs ({one_line(failure, 200)}). "
        "Give their sizes with --shape."
    )


def _made_up(type_name: str, shape: Any, size: int, integer: int) -> Any:
    kind, _, inner = type_name[:-1].partition("(")
    if kind == "seq":
        return [_made_up(inner, shape or [size], size, integer) for _ in range(2)]
    if kind == "map":
        return {"a" if inner.startswith("string") else integer: 0.5}
    dtype = np.dtype(_NUMPY_NAMES.get(inner, inner))
    sizes = [each if isinstance(each, int) else size for each in shape]
    if dtype.kind == "f":
        return np.asarray(np.random.default_rng(0).random(sizes), dtype)
    return np.full(sizes, "a" if dtype.kind == "O" else integer, dtype)


def _difference(expected: Any, actual: Any) -> float:
    if isinstance(expected, dict) and list(expected) == list(actual):
        return _difference(
            *(np.array(list(each.values()), np.float32) for each in (expected, actual))
        )
    if isinstance(expected, list) and len(expected) == len(actual):
        return max(map(_difference, expected, actual), default=0.0)
    if hasattr(expected, "dense_shape"):
        return _difference(expected.values(), actual.values())
    a, b = np.asarray(expected), np.asarray(actual)
    if a.dtype.kind == "f" and (a.dtype, a.shape) == (b.dtype, b.shape):
        finite = np.isfinite(a)
        largest = float(np.abs(a[finite].astype(float) - b[finite]).max(initial=0))
        allowed = _TOLERANCE[a.itemsize] * float(np.abs(a[finite]).max(initial=1e-3))
        if largest <= allowed and np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return largest
        raise GraphkeyError(f"verification failed: outputs differ by {largest:.3g}.")
    if not np.array_equal(a, b):
        raise GraphkeyError("verification failed: outputs differ.")
    return 0.0
