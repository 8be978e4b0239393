"""A program in memory, as the two files that Paddle would save for it. paddle is loaded by now."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from graphkey._base.digest import encode
from graphkey._base.errors import UsageError
from graphkey._runtimes.paddle.parameters import tensor_header
from graphkey._runtimes.paddle.reader import is_saved, parameter_name
from graphkey.plugin import ModelError


def serialize(model: Any) -> tuple[bytes, bytes]:
    """Takes a static `Program`, or a layer from `paddle.jit.load` or `paddle.jit.to_static`."""
    paddle = sys.modules["paddle"]
    program, own = model, {}
    if isinstance(model, paddle.nn.Layer):
        own = {tensor.name: tensor for tensor in (*model.parameters(), *model.buffers())}
        program = (
            model.program()
            if hasattr(model, "program")
            else getattr(model.forward, "main_program", None)
        )
    if not isinstance(program, paddle.pir.Program):
        raise UsageError(
            f"a {type(model).__name__} has no program. Pass it through paddle.jit.to_static."
        )
    with tempfile.TemporaryDirectory(prefix="graphkey-") as folder:
        path = Path(folder, "program.json")
        paddle.base.core.serialize_pir_program(program, str(path))
        text = path.read_bytes()

    # Parsing is for the reader to do, so it is done here only if there is something to find.
    may_have_parameters = any(mark in text for mark in (b'"#":"p"', b"parameter", b"persistable"))
    ops = (
        json.loads(text)["program"]["regions"][0]["blocks"][0]["ops"] if may_have_parameters else []
    )
    parts: list[bytes] = []
    names = {name for name in map(parameter_name, ops) if name and is_saved(name)}
    for name in sorted(names, key=encode):
        variable = None if name in own else paddle.static.global_scope().find_var(name)
        if name not in own and not (variable and variable.get_tensor()._is_initialized()):
            raise ModelError(
                f"the program's parameter {name!r} is missing from the global scope. "
                "Run its startup program, or pass the layer that holds it."
            )
        array = np.array(variable.get_tensor()) if variable else own[name].numpy()
        dtype = "bfloat16" if array.dtype == np.uint16 else array.dtype.name  # as Paddle gives it
        parts += (tensor_header(dtype, array.shape), array.tobytes())
    return text, b"".join(parts)
