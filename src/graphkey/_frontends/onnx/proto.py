"""Serializes a caller's `onnx.ModelProto`, even one past protobuf's limit of 2 GB."""

from typing import Any

from google.protobuf.message import EncodeError

from graphkey._base.errors import ModelError
from graphkey._frontends.onnx.wire import field_header


def serialize(message: Any) -> bytes:
    try:
        return bytes(message.SerializeToString())
    except (EncodeError, ValueError):
        return b"".join(_field_by_field(message))


def _field_by_field(message: Any) -> list[bytes]:
    parts: list[bytes] = []
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                encoded = serialize(child)
                parts += (field_header(field.number, len(encoded)), encoded)
        elif isinstance(value, bytes):
            parts += (field_header(field.number, len(value)), value)
        else:
            try:
                parts.append(type(message)(**{field.name: value}).SerializeToString())
            except (EncodeError, ValueError) as error:
                raise ModelError(f"the field {field.name} is over 2 GB; use raw_data.") from error
    return parts
