"""Lets a stored backward graph that overwrites its saved tensors serve `retain_graph=True`.

PyTorch compiles a backward graph when it is first run, and lets it overwrite them only if that run
does not keep the graph. The program that loads it may want to.
"""

from typing import Any

import torch


def allow_a_kept_graph(made: Any) -> Any:
    """`made` is AOTAutograd's stored result."""
    notes, backward = made.runtime_metadata, made.compiled_bw
    if backward is None or not (donated := notes.bw_donated_idxs):
        return made
    notes.bw_donated_idxs, finish, runs = [], backward.post_compile, list[bool]()

    def post_compile(*arguments: Any) -> Any:
        compiled = finish(*arguments)

        def run(inputs: list[Any]) -> Any:
            if torch._C._autograd._get_current_graph_task_keep_graph():
                for at in donated:
                    inputs[at] = torch._inductor.utils.clone_preserve_strides(inputs[at])
            elif not runs:  # from now on PyTorch refuses to keep the graph, as after a compile
                notes.bw_donated_idxs = donated
            runs[:] = [True]
            return compiled(inputs)

        run._boxed_call = True  # type: ignore[attr-defined]
        return torch._dynamo.disable(run)

    backward.post_compile = post_compile
    return made
