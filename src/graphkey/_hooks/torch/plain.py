"""Inductor as `torch.compile` calls it, taken before `graphkey.install()` replaces that."""

import torch

WRAPPER = torch._TorchCompileInductorWrapper
compile_with_inductor = WRAPPER.__call__
