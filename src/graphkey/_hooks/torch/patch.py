"""Changes the class behind the default `torch.compile` in place, which reaches earlier imports."""

from typing import Any

from graphkey._hooks.torch.plain import WRAPPER, compile_with_inductor


def patch() -> None:
    WRAPPER.__call__ = _call


def _call(wrapper: Any, module: Any, examples: Any, **named: Any) -> Any:
    if type(wrapper) is not WRAPPER or any(named.values()):
        return compile_with_inductor(wrapper, module, examples, **named)
    # Late, as most programs that import torch never compile.
    from graphkey._hooks.torch.dynamo import through_cache

    return through_cache(wrapper, module, examples)
