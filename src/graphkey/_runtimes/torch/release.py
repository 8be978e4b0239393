"""Which torch this is."""

import functools

import torch

from graphkey.plugin import UncacheableError, check_version, hex_digest
from graphkey.plugin.code import package_digest

OLDEST_TORCH, NEWEST_TORCH = "2.11", "2.16"


def check_torch(checked_by: str = "torch") -> None:
    check_version("torch", torch.__version__, OLDEST_TORCH, NEWEST_TORCH, checked_by=checked_by)


def is_listed() -> bool:
    try:
        return check_version("torch", torch.__version__, OLDEST_TORCH, NEWEST_TORCH)
    except UncacheableError:
        return False


def torch_build() -> str:
    built = torch.version
    gpu = f", cuda {built.cuda}" if built.cuda else f", hip {built.hip}" if built.hip else ""
    return f"{torch.__version__} ({built.git_version[:12]}{gpu}{', debug' if built.debug else ''})"


@functools.cache
def source_digest() -> str:
    """Of torch's Python files, which somebody may have edited where they are installed."""
    skipped = ("include", "lib", "share", "testing")
    files = package_digest(torch.__path__[0], (".py", ".jinja"), skipped)
    return hex_digest(f"{torch_build()} {files}".encode())
