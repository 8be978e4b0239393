"""OpenVINO's properties, and what was set on a `Core`, as text for a key."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import openvino

from graphkey._runtimes.openvino.calls import MethodCall
from graphkey.plugin import Cause, UncacheableError, file_digest, option_text

# OpenVINO's own cache goes by a file's path, so no entry is built through it.
OWN_CACHE = ("CACHE_DIR", "CACHE_PATH")
_UNKEYED = frozenset({"INFERENCE_NUM_THREADS", "LOG_LEVEL", "ENABLE_CPU_PINNING", *OWN_CACHE})
# With these a blob leaves the weights out, and finds them again by path.
_WEIGHTLESS = {"CACHE_MODE": "OPTIMIZE_SIZE", "ENABLE_WEIGHTLESS": "YES"}


def keyed_properties(properties: Mapping[str, Any]) -> dict[str, str]:
    keyed = {name: _text(value) for name, value in properties.items() if name not in _UNKEYED}
    for name, refused in _WEIGHTLESS.items():
        if keyed.get(name, "").upper() == refused:
            raise UncacheableError(
                f"{name} asks for a compiled model without its weights", Cause.OPTIONS
            )
    return keyed


def written_properties(properties: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else _text(value)
        for name, value in properties.items()
        if name not in _UNKEYED
    }


def keyed_history(calls: list[MethodCall], device: str) -> dict[str, str]:
    keyed: dict[str, list[str]] = {}
    for name, arguments in calls:
        if name == "add_extension" and _is_file(arguments[0]):
            keyed.setdefault("extensions", []).append(f"file {file_digest(arguments[0])}")
        elif name == "add_extension":
            raise UncacheableError(
                "the Core has an extension that is not given by its file's path", Cause.OPTIONS
            )
        elif name != "set_property":
            raise UncacheableError(
                f"Core.{name} was called, and its effect cannot be keyed", Cause.OPTIONS
            )
    for scope, properties in set_properties(calls, device):
        for name, text in keyed_properties(properties).items():
            keyed.setdefault(name, []).append(f"{scope} {text}".lstrip())
    return {f"core {name}": ", ".join(texts) for name, texts in keyed.items()}


def set_properties(
    calls: list[MethodCall], device: str | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """What was set for every device, or for one of this kind, with the device that was named."""
    for name, arguments in calls:
        if name == "set_property":
            *named, given = arguments
            scope = named[0] if named else ""
            if device is None or scope.partition(".")[0] in ("", device.partition(".")[0]):
                pairs = given.items() if isinstance(given, Mapping) else [given]
                yield scope, {str(name): value for name, value in pairs}


def _is_file(value: object) -> bool:
    # A bare name is looked for by the system's loader, and not in the working directory.
    return isinstance(value, str | os.PathLike) and bool(
        os.path.dirname(value) and os.path.isfile(value)
    )


def _text(value: Any) -> str:
    """A typed value as the text that OpenVINO would take for it."""
    if isinstance(value, bool):
        return "YES" if value else "NO"
    if isinstance(value, openvino.OVAny):
        return _text(value.value)
    if not type(value).__module__.startswith("openvino"):
        return option_text(value)
    try:
        text = str(openvino.OVAny(value).astype(str))
    except (RuntimeError, TypeError):
        text = ""
    if text and not text.startswith("0x"):  # an address, for a type that OpenVINO cannot print
        return text
    return str(value.name) if hasattr(value, "__members__") else option_text(value)
