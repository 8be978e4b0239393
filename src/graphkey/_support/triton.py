"""What Triton's output depends on, for a runtime that compiles with it. This imports Triton."""

from graphkey._core.triton.code import is_inductors, kernel_digest, portable_file
from graphkey._core.triton.installation import FOLDER, build, file_text, settings

__all__ = [
    "FOLDER",
    "build",
    "file_text",
    "is_inductors",
    "kernel_digest",
    "portable_file",
    "settings",
]
