"""An executable as bytes: for an entry, and for a program that saves one that was a hit."""

import os
import re
from typing import Any

# On a CPU, an executable that was loaded is saved without its kernels. These are the bytes that
# each came from, by its id. Executables take no weak references, so each keeps its own item alive.
_loaded: dict[int, bytes] = {}


class _Origin:
    def __init__(self, executable: Any, data: bytes) -> None:
        self._id, self._loaded = id(executable), _loaded
        _loaded[self._id] = data

    def __del__(self) -> None:
        self._loaded.pop(self._id, None)


def remember(executable: Any, data: bytes) -> None:
    if executable.client.platform == "cpu":
        executable.keep_alive(_Origin(executable, data))


def serialize(original: Any, *arguments: Any, **named: Any) -> Any:
    """Stands in for a method whose last argument is the executable."""
    executable = [*arguments, *named.values()][-1]
    return _loaded.get(id(executable)) or original(*arguments, **named)


def without_free_text(data: bytes, options: Any) -> bytes:
    """XLA saves its flags with the code. Each text gives way to one of the same length.

    A text is found together with the bytes before it, which say in protobuf what it is the value
    of. So none is taken for an operation of that name.
    """
    debug = options.executable_build_options.debug_options
    flags = (word.partition("=")[2] for word in os.environ.get("XLA_FLAGS", "").split())
    overrides = [value for _, value in options.env_option_overrides if isinstance(value, str)]
    folders = (debug.xla_gpu_per_fusion_autotune_cache_dir, debug.xla_gpu_kernel_cache_file)
    given = {*flags, *overrides, *folders, debug.xla_gpu_cuda_data_dir}
    texts = {
        os.fsencode(p) for text in given for p in (text, *re.split("[,=]", text)) if len(p) > 3
    }
    known = options.SerializeAsString()
    for text in sorted(texts, key=len, reverse=True):
        field = rb"(?s)(?:[\x80-\xff][\x01-\x7f]|\x12.\x0a)" + re.escape(_length(text) + text)
        # XLA copies an override into its flags only when it compiles.
        for found in set(re.findall(field, data if os.fsdecode(text) in overrides else known)):
            data = data.replace(found, found[: -len(text)] + b"_" * len(text))
    return data


def _length(text: bytes) -> bytes:
    """As a protobuf varint. No flag is longer than two bytes of it can say."""
    size = len(text)
    return bytes([size] if size < 0x80 else [size & 0x7F | 0x80, size >> 7 & 0x7F])
