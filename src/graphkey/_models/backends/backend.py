"""A compiler of models."""

from graphkey._models.backends.optional import (
    Exporting,
    Keying,
    Planning,
    Proving,
    Sampling,
    Splitting,
)


class Backend(Keying, Planning, Proving, Exporting, Splitting, Sampling):
    """Subclass this and name the class in the `graphkey.backends` entry point group.

    `version`, `build`, `load` and `run` are required. docs/writing-a-backend.md has the rest.
    """
