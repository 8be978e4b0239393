"""Loads a model as the runtime would with no cache."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphkey._base.errors import UncacheableError
from graphkey._base.failures import CacheFailure, StoreUnusable, Unsavable, Unsupported
from graphkey._base.paths import private_folder
from graphkey._base.settings import Settings
from graphkey._core.job import Job
from graphkey._core.process import ProcessCache
from graphkey._core.start import obtain
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.request import Request

if TYPE_CHECKING:
    from pathlib import Path


def load_uncached(request: Request, backend: Backend, folder: Path | None = None) -> Any:
    """A runtime that needs an artifact gets one in `folder`, or in one that the process owns."""
    with contextlib.suppress(UncacheableError):
        return backend.load_plain(request)
    folder = folder or private_folder()
    folder.mkdir(exist_ok=True)
    handed: list[Any] = []
    details = backend.build(request._replace(prove_against=handed.append), folder)
    return handed.pop() if handed else backend.load(request, folder, details or {})


def load_after(
    failure: CacheFailure, request: Request, backend: Backend, job: Callable[[], Job[Any]]
) -> Any:
    """On a bypass. None if the backend has no way at all, which whoever loads it will hear."""
    if (reference := backend.reference(request)) is not None:
        too_large = isinstance(failure, Unsupported) and failure.size
        if not (too_large or isinstance(failure, StoreUnusable)):
            return reference
        # With no cache the caller would still have compiled it, so it is compiled in a private one.
        private = ProcessCache(Settings(dir=str(private_folder()), max_size=0))
        return obtain(job(), lambda _: reference, private).value
    with contextlib.suppress(UncacheableError):
        if not (isinstance(failure, Unsavable) and failure.error):
            return load_uncached(request, backend)
        with contextlib.suppress(UncacheableError):
            return backend.load_plain(request)
        raise failure.error from None  # building was tried already
    return None
