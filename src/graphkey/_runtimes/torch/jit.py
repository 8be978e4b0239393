"""`torch.compile` and `graphkey.torch.compile` for `warm`, for builders and for `selftest`."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from graphkey._runtimes.torch.backend import compile_graph
from graphkey._runtimes.torch.direct.recorded import RecordedFrame
from graphkey._runtimes.torch.recording import restored
from graphkey._runtimes.torch.release import check_torch, torch_build
from graphkey.plugin import Act, Cause, Jit, Outcome, UncacheableError


class Torch(Jit):
    def replay(self, path: Path, act: Act) -> Outcome[Any]:
        with open(path, "rb") as file:
            if (recorded := file.readline().decode("latin-1").strip()) != torch_build():
                raise UncacheableError(
                    f"it is for torch {recorded[:80]}, and this is {torch_build()}", Cause.VERSION
                )
            kind, setup, content = pickle.load(file)
        if kind == "candidate":
            return act(RecordedFrame(content))
        with restored(setup):
            if kind == "exported":
                from graphkey._runtimes.torch.aot.job import exported_job

                return act(exported_job(**content))
            from graphkey._runtimes.torch.inductor.replaying import replay

            return replay(content, act)

    def devices(self) -> Sequence[str]:
        check_torch()
        return ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]

    def programs(self, device: str) -> Mapping[str, Sequence[str]]:
        names = ["inference", "training", "max-autotune", "FlexAttention"]
        names += ["CUDA graphs", "own kernel"] if device == "cuda" else []
        path = str(Path(__file__).with_name("sample_programs.py"))
        return {name: [path, name, device] for name in names}

    def run_sample(self, device: str, sample: Mapping[str, Any], *, hooked: bool) -> Any:
        from graphkey._runtimes.torch.sample_programs import scaled_product

        sample_function = scaled_product(sample["factor"])
        torch._dynamo.reset()
        options = {"epilogue_fusion": False} if sample["other_option"] else None
        compiled = torch.compile(sample_function, backend=compile_graph, options=options)
        x, w = (torch.from_numpy(sample[name]).to(device) for name in "xw")
        return (compiled if hooked else sample_function)(x, w).cpu().numpy()
