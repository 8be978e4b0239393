"""The primitives whose lowering is known to follow from what a jaxpr says of them."""

import re
import sys
from typing import Any

from jax._src import core

from graphkey.plugin import Cause, UncacheableError

# Their rules only write code. Those of `lax.linalg` also start LAPACK, and so are left out.
_COVERED = re.compile(
    r"""jax\._src\.(lax\.(ann|control_flow\.\w+|convolution|fft|lax|other|parallel|slicing|special
    |windowed_reductions)|ad_checkpoint|ad_util|core|custom_derivatives|dispatch|pjit|prng
    |random(\.\w+)?|shard_map)""",
    re.VERBOSE,
)
# These parameters hold the program's functions, which differentiation calls and lowering does not.
UNREAD = {
    "custom_jvp_call": {"jvp_jaxpr_fun"},
    "custom_vjp_call": {"fwd_jaxpr_thunk", "bwd", "out_trees"},
    "reduce": {"computation"},
    "remat2": {"policy"},
}
_covered: dict[int, Any] = {}
_jaxs: dict[int, Any] = {}
_searched: set[str] = set()


def name_of(value: Any) -> str:
    """Of a covered primitive, or of one of JAX's ways to make random numbers."""
    if id(value) not in _covered:
        _search()
    if id(value) not in _covered:
        raise UncacheableError("it has a primitive that is not covered", Cause.STEP)
    return str(value.name)


def is_jaxs(primitive: Any) -> bool:
    _search()
    return id(primitive) in _jaxs


def is_a_generator(value: Any) -> bool:
    return type(value).__name__ == "PRNGImpl"


def _search() -> None:
    for name in sys.modules.keys() - _searched:
        _searched.add(name)
        if name.startswith("jax._src.") and (module := sys.modules.get(name)):
            held = list(vars(module).values())
            found = {
                id(v): v for v in held if issubclass(type(v), core.Primitive) or is_a_generator(v)
            }
            _jaxs.update(found)
            _covered.update(found if _COVERED.fullmatch(name) else {})
