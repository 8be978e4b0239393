"""Loads a model as the runtime would with no cache."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from graphkey._backends.protocol import Backend
from graphkey._backends.request import Request
from graphkey._base.errors import UncacheableError
from graphkey._base.paths import private_folder

if TYPE_CHECKING:
    from pathlib import Path


def load_uncached(
    request: Request,
    backend: Backend,
    folder: Path | None = None,
    build_error: Exception | None = None,
) -> Any:
    """A runtime that needs an artifact gets one in `folder`, or in one that the process owns.

    With a `build_error`, building was tried already, and that is raised.
    """
    with contextlib.suppress(UncacheableError):
        if (loaded := backend.load_plain(request)) is not NotImplemented:
            return loaded
    if build_error:
        raise build_error from None
    folder = folder or private_folder()
    folder.mkdir(exist_ok=True)
    made = backend.build(request, folder)
    return made[1] if isinstance(made, tuple) else backend.load(request, folder, made or {})
