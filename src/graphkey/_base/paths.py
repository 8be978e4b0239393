"""Paths are text on the way of a hit, for which importing pathlib would be the largest cost."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path


def absolute(path: str) -> str:
    """Unlike `abspath` this keeps `..`, which after a link does not lead back."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def as_path(path: str) -> Path:
    from pathlib import Path

    return Path(path)
