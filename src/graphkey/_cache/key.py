"""A key: everything that an artifact depends on, as named components. See docs/key-spec.md."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from graphkey._backends.protocol import Backend
from graphkey._backends.request import Request
from graphkey._base.digest import hex_digest
from graphkey._base.errors import UncacheableError
from graphkey._base.settings import Settings
from graphkey._base.units import format_shape
from graphkey._cache.snapshot import Snapshot
from graphkey._store.manifest import key_digest

# Goes up when a release would give one key two meanings.
KEY_FORMAT = "1"


class Key(str):
    """A key's 64 hex digits. `components` holds what went into them."""

    components: dict[str, str]
    source: dict[str, str]

    def __new__(cls, components: Mapping[str, str], source: Mapping[str, str]) -> Key:
        key = super().__new__(cls, key_digest(components))
        key.components = dict(components)
        key.source = dict(source)  # describes the model to people; no part of the digest
        return key

    def __reduce__(self) -> tuple[Any, ...]:
        return Key, (self.components, self.source)

    def extended(self, components: Mapping[str, str]) -> Key:
        return Key(self.components | dict(components), self.source)


def key_for(request: Request, backend: Backend, snapshot: Snapshot, namespace: str) -> Key:
    summary, options = request.summary, request.options
    exact = backend.needs_names(request) or set(summary.quirks) - set(backend.overlooked_quirks)
    revision = backend.key_revision(request)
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


def tuned(request: Request, backend: Backend, settings: Settings) -> Request:
    """The request, with the settings that change its artifact as options of the backend."""
    if settings.share_packed is not None:
        options = backend.packed_options(request.options, packed=settings.share_packed)
        request = request._replace(options=options)
    if settings.target == "portable":
        try:
            request = request._replace(options=backend.portable_options(request))
        except UncacheableError as refusal:
            request = request._replace(remark=f"not portable: {refusal}")
    return request
