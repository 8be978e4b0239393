"""What a runtime's package needs. docs/writing-a-runtime.md describes each name."""

import importlib
import time
from typing import TYPE_CHECKING

_importing_since = time.perf_counter()

from graphkey._base.atomic import whole_file
from graphkey._base.blob import Stamp
from graphkey._base.digest import file_digest, hex_digest
from graphkey._base.errors import (
    Cause,
    GraphkeyError,
    ModelError,
    UncacheableError,
    one_line,
)
from graphkey._base.failures import OwnError, Transient, Unsavable, shortage
from graphkey._base.hardware import cpu, float_mode
from graphkey._base.interruptions import interruptible
from graphkey._base.patches import Patch, Patches, replaced
from graphkey._base.paths import temporary_folder
from graphkey._base.program import program_name
from graphkey._base.releases import check_version
from graphkey._base.resources import usable_cores
from graphkey._base.threads import spare
from graphkey._core.differences import differences
from graphkey._core.draft import Draft
from graphkey._core.jit import Act, Jit
from graphkey._core.job import (
    Completed,
    Conditions,
    Cost,
    IndexedJob,
    Job,
    Mismatch,
    Subject,
    Verdict,
)
from graphkey._core.key import Key
from graphkey._core.keying import environment, option_text
from graphkey._core.outcome import Outcome, Reason
from graphkey._core.recording import carry
from graphkey._core.report import import_cost
from graphkey._core.start import intercept, report_failure
from graphkey._store.entries import Entry
from graphkey._store.manifest import Manifest

if TYPE_CHECKING:
    from graphkey._models.backends.backend import Backend
    from graphkey._models.backends.request import Request
    from graphkey._models.caching.job import HookedJob
    from graphkey._models.formats.frontend import Frontend
    from graphkey._models.formats.registry import open_source
    from graphkey._models.formats.source import Source

__all__ = [
    "Act",
    "Backend",
    "Cause",
    "Completed",
    "Conditions",
    "Cost",
    "Draft",
    "Entry",
    "Frontend",
    "GraphkeyError",
    "HookedJob",
    "IndexedJob",
    "Jit",
    "Job",
    "Key",
    "Manifest",
    "Mismatch",
    "ModelError",
    "Outcome",
    "OwnError",
    "Patch",
    "Patches",
    "Reason",
    "Request",
    "Source",
    "Stamp",
    "Subject",
    "Transient",
    "UncacheableError",
    "Unsavable",
    "Verdict",
    "carry",
    "check_version",
    "cpu",
    "differences",
    "environment",
    "file_digest",
    "float_mode",
    "hex_digest",
    "intercept",
    "interruptible",
    "one_line",
    "open_source",
    "option_text",
    "program_name",
    "replaced",
    "report_failure",
    "shortage",
    "spare",
    "temporary_folder",
    "usable_cores",
    "whole_file",
]

# Only a runtime that takes model files pays for their import.
_OF_MODEL_FILES = {
    "Backend": "backends.backend",
    "Frontend": "formats.frontend",
    "HookedJob": "caching.job",
    "Request": "backends.request",
    "Source": "formats.source",
    "open_source": "formats.registry",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _OF_MODEL_FILES:
            raise AttributeError(f"module 'graphkey.plugin' has no attribute {name!r}")
        began = time.perf_counter()
        module = importlib.import_module(f"graphkey._models.{_OF_MODEL_FILES[name]}")
        import_cost.unpaid_seconds += time.perf_counter() - began
        globals()[name] = getattr(module, name)
        return globals()[name]


import_cost.unpaid_seconds += time.perf_counter() - _importing_since
