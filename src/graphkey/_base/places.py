"""Short names for a model's file, as half of all models are called model.onnx."""

import os
import re

HUB = "hf://"


def hub_name(path: str) -> str | None:
    """For a file in Hugging Face's cache."""
    found = re.search(r"/models--([^/]+)/snapshots/[^/]+/(.+)", path.replace(os.sep, "/"))
    return f"{HUB}{found[1].replace('--', '/')}/{found[2]}" if found else None


def place_of(path: str) -> str:
    """With one folder only, as entries are shared and a whole path can tell too much."""
    folder, name = os.path.split(path)
    return hub_name(path) or "/".join(filter(None, [os.path.basename(folder), name]))
