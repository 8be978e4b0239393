"""The key of a model on a backend. docs/key-spec.md is the definition."""

import json

from graphkey._base.digest import hex_digest
from graphkey._base.errors import UncacheableError
from graphkey._base.settings import Settings
from graphkey._base.units import format_shape
from graphkey._core.key import KEY_FORMAT, Key
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.request import Request
from graphkey._models.caching.snapshot import Snapshot


def key_for(request: Request, backend: Backend, snapshot: Snapshot, namespace: str) -> Key:
    summary, options, keying = request.summary, request.options, backend
    exact = keying.needs_names(request) or set(summary.quirks) - set(keying.overlooked_quirks)
    revision = keying.key_revision(request)
    components = {
        "format": KEY_FORMAT,
        **backend.keyed_model(request),
        **({"bytes": snapshot.content()} if exact else {}),
        **{f"input {name}": format_shape(shape) for name, shape in request.shapes.items()},
        "backend": backend.registered_name,
        "version": str(backend.version()),
        **({"revision": str(revision)} if revision != 1 else {}),
        **{f"option {name}": str(text) for name, text in backend.keyed_options(options).items()},
        **{f"target {name}": str(text) for name, text in backend.target(options).items()},
        "namespace": namespace,
    }
    for_people = {
        "name": snapshot.label,
        "structure": summary.structure,
        "computation": summary.computation,
        "metadata": hex_digest(json.dumps(summary.metadata, sort_keys=True).encode()),
    }
    return Key(components, for_people)


def tuned(request: Request, backend: Backend, settings: Settings) -> tuple[Request, str]:
    """The request with the settings that change its artifact, and why one had no effect, if so."""
    keying = backend
    if settings.share_packed is not None:
        options = keying.packed_options(request.options, packed=settings.share_packed)
        request = request._replace(options=options)
    if settings.target == "portable":
        try:
            request = request._replace(options=keying.portable_options(request))
        except UncacheableError as refusal:
            return request, f"not portable: {refusal}"
    return request, ""
