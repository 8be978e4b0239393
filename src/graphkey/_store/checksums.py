"""JSON behind a line with its own digest, so that any damage shows."""

import json
from typing import Any

from blake3 import blake3

from graphkey._base.failures import Corrupt

MAX_BYTES = 64 * 1024 * 1024


def checksummed(content: Any) -> bytes:
    body = json.dumps(content, separators=(",", ":")).encode() + b"\n"
    return blake3(body).hexdigest().encode() + b"\n" + body


def read_checksummed(data: bytes) -> Any:
    digest, _, body = data.partition(b"\n")
    if digest != blake3(body).hexdigest().encode():
        raise Corrupt("its manifest does not match its checksum")
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Corrupt("its manifest is not JSON") from error
