"""The public name of a model."""

from dataclasses import dataclass

LEVELS = ("structure", "computation", "model")
DIFF_LEVELS = (*LEVELS, "equivalence")  # which is proved, and has no digest


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """Three digests of 64 hex digits, each covering more than the one before.

    `structure` names the architecture, `computation` the function, and `model` everything that
    a runtime can observe. `str()` gives `model`.
    """

    structure: str
    computation: str
    model: str

    def __str__(self) -> str:
        return self.model
