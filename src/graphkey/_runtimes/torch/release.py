"""Which torch this is."""

import functools
import os

import torch
from blake3 import blake3

from graphkey.plugin import check_version

OLDEST_TORCH, NEWEST_TORCH = "2.11", "2.16"


def check_torch() -> None:
    check_version("torch", torch.__version__, OLDEST_TORCH, NEWEST_TORCH)


def torch_build() -> str:
    built = torch.version
    gpu = f", cuda {built.cuda}" if built.cuda else f", hip {built.hip}" if built.hip else ""
    return f"{torch.__version__} ({built.git_version[:12]}{gpu}{', debug' * built.debug})"


@functools.cache
def source_digest() -> str:
    """Of torch's Python files, which somebody may have edited where they are installed."""
    hasher, root = blake3(torch_build().encode()), torch.__path__[0]
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(set(inner) - {"__pycache__", "include", "lib", "share", "testing"})
        for name in sorted(name for name in names if name.endswith((".py", ".jinja"))):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                hasher.update(os.fsencode(folder[len(root) :] + name) + file.read())
    return hasher.hexdigest()
