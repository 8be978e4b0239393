"""What runs while another process builds a graph's entry."""

from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from graphkey._core.process import ProcessCache
from graphkey.plugin import Key


def until_built(graph: Any, code: CodeType, cache: ProcessCache, key: Key) -> Callable[..., Any]:
    """Runs the graph eagerly. Once its entry is there, Dynamo forgets the frame.

    The next call is then traced and hits, with the guards that the code needs. A backward pass
    belongs to the call that it follows, so it never meets the other kind of forward.
    """
    waiting = [set(cache.listed(key))]

    def forward(*inputs: Any) -> Any:
        if waiting and not cache.is_ordered(key) and set(cache.listed(key)) - waiting.pop():
            torch._C._dynamo.eval_frame.reset_code(code)
        return graph(*inputs)

    return forward
