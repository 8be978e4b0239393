"""What a frame is called in events and reasons."""

import inspect
import os
import re
import types
from collections.abc import Mapping
from typing import Any

import torch


def frame_being_traced() -> Any:
    """Dynamo's translator for it, or None."""
    try:
        return torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
    except AttributeError:
        return None


def name_of(code: types.CodeType, variables: Mapping[str, Any]) -> str:
    """The program's class or function."""
    owner = _owner_of(code, variables)
    if isinstance(owner, torch.nn.Module):
        return type(owner).__qualname__
    return owner.__qualname__ if owner else function_name(code)


def programs_place_of(code: types.CodeType, variables: Mapping[str, Any]) -> str:
    """Where that is written."""
    owner: Any = _owner_of(code, variables) if _is_a_wrapper(code, variables) else None
    function = inspect.unwrap(getattr(type(owner), "forward", owner))
    return place_of(getattr(function, "__code__", code))


def _is_a_wrapper(code: types.CodeType, variables: Mapping[str, Any]) -> bool:
    return "<locals>" in code.co_qualname and not {"args", "kwargs"}.isdisjoint(variables)


def _owner_of(code: types.CodeType, variables: Mapping[str, Any]) -> Any:
    """The frame is often a decorator's, which goes by no name."""
    is_a_wrapper = _is_a_wrapper(code, variables)
    wrapped = [variables.get(name) for name in code.co_freevars] if is_a_wrapper else []
    given = variables.get("args") if is_a_wrapper else None
    for owner in (variables.get("self"), *wrapped, *(given[:1] if type(given) is tuple else ())):
        owner = owner.__self__ if type(owner) is types.MethodType else owner
        if isinstance(owner, torch.nn.Module):
            return owner._modules.get("_orig_mod", owner)
    return next((each for each in wrapped if type(each) is types.FunctionType), None)


def function_name(code: types.CodeType) -> str:
    """The rest of a function after a graph break goes by that function's name."""
    return re.sub(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)+$", r"\1", code.co_qualname)


def place_of(code: types.CodeType) -> str:
    return f"`{function_name(code)}` ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"
