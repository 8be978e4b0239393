"""Dynamo makes an optimizer's state while it traces its step. A start with no trace must too."""

import inspect
from typing import Any

from graphkey._runtimes.torch.content import is_trusted_file
from graphkey.plugin import Cause, UncacheableError


def check_step(frame: Any, optimizer: Any) -> None:
    """Facts tell of the state once it is made. So nothing may have looked at it before."""
    variables = frame.variables
    is_its_step = variables.get("self") is optimizer and variables.get("closure") is None
    if not (is_its_step and is_trusted_file(frame.code.co_filename) and _is_torchs(optimizer)):
        raise UncacheableError(
            f"the step of `{type(optimizer).__name__}` is not torch's own", Cause.CODE
        )


def with_its_state(optimizer: Any, _: None) -> bool:
    """The step that follows would do the same, traced or not."""
    if not _is_torchs(optimizer):
        return False
    lists = len(inspect.signature(optimizer._init_group).parameters) - 1
    for group in optimizer.param_groups:
        is_new = (p not in optimizer.state and (p.is_cuda or p.is_xpu) for p in group["params"])
        if "capturable" in group and all(is_new):
            group["capturable"] = True
    for group in optimizer.param_groups:
        for parameter, state in optimizer.state.items():
            if "step" in state and state["step"].is_cpu:
                state["step"] = state["step"].to(parameter.device)
        optimizer._init_group(group, *([] for _ in range(lists)))
    return True


def _is_torchs(optimizer: Any) -> bool:
    making = inspect.unwrap(getattr(optimizer, "_init_group", len))
    file = getattr(getattr(making, "__code__", None), "co_filename", "")
    return type(optimizer).__module__.startswith("torch.optim.") and is_trusted_file(file)
