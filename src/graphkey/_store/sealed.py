"""JSON behind a line with its own digest, so that any damage shows."""

import json
from typing import Any

from graphkey._base.digest import hex_digest
from graphkey._base.errors import StoreError

MAX_BYTES = 64 * 1024 * 1024


def seal(content: Any) -> bytes:
    body = json.dumps(content, separators=(",", ":")).encode() + b"\n"
    return hex_digest(body).encode() + b"\n" + body


def unseal(data: bytes) -> Any:
    digest, _, body = data.partition(b"\n")
    if digest != hex_digest(body).encode():
        raise StoreError("its record does not match its checksum")
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise StoreError("its record is not JSON") from error
