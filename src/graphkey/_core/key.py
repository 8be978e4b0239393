"""A key: everything that an artifact depends on, as named components. See docs/key-spec.md."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from graphkey._base.digest import hex_digest
from graphkey._store.manifest import key_digest

# Goes up when a release would give one key two meanings.
KEY_FORMAT = "1"
# The component that a candidate adds to its cheap key, and the detail that it is a digest of.
CONDITIONS = "conditions"
# The detail with the source that ran in an entry's compile. Where that has changed, the key gains a
# component of the same name.
RAN = "ran"
# The identity of the C++ compiler that a plain job uses. A machine with none takes any entry.
TOOLCHAIN, NO_TOOLCHAIN = "toolchain", "none"


class Key(str):
    """A key's 64 hex digits. `components` holds what went into them.

    `source` describes the job to people, and is no part of the digest. A miss is explained by
    the entries whose source has the same `computation`, `structure` or `name`.
    """

    components: dict[str, str]
    source: dict[str, str]

    def __new__(cls, components: Mapping[str, str], source: Mapping[str, str] = {}) -> Key:
        key = super().__new__(cls, key_digest(components))
        key.components, key.source = dict(components), dict(source)
        return key

    def __reduce__(self) -> tuple[Any, ...]:
        return Key, (self.components, self.source)

    def extended(self, components: Mapping[str, str]) -> Key:
        return Key(self.components | dict(components), self.source)

    def under(self, conditions: Mapping[str, Any]) -> Key:
        """That of the candidate of this cheap key which has these conditions."""
        text = json.dumps(conditions, sort_keys=True)
        return self.extended({CONDITIONS: hex_digest(text.encode())})

    def completed(self, backend: str, namespace: str) -> Key:
        """With the components that every key has."""
        whole = {"format": KEY_FORMAT, "backend": backend, "namespace": namespace} | self.components
        return self if len(whole) == len(self.components) else Key(whole, self.source)
