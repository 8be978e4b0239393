"""What a runtime's package needs. docs/writing-a-runtime.md describes each name."""

import time

_importing_since = time.perf_counter()

from graphkey._base.digest import file_digest
from graphkey._base.errors import ModelError, UncacheableError, check_version
from graphkey._base.failures import OwnError
from graphkey._base.hardware import cpu
from graphkey._base.patches import Patch, Patches
from graphkey._core.draft import Draft
from graphkey._core.jit import Jit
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
from graphkey._core.report import import_costs
from graphkey._core.start import intercept, report_failure
from graphkey._models.backends.backend import Backend
from graphkey._models.backends.request import Request
from graphkey._models.caching.job import HookedJob
from graphkey._models.formats.frontend import Frontend
from graphkey._models.formats.registry import open_source
from graphkey._models.formats.source import Source
from graphkey._store.entries import Entry
from graphkey._store.manifest import Manifest

__all__ = [
    "Backend",
    "Completed",
    "Conditions",
    "Cost",
    "Draft",
    "Entry",
    "Frontend",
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
    "Subject",
    "UncacheableError",
    "Verdict",
    "carry",
    "check_version",
    "cpu",
    "environment",
    "file_digest",
    "intercept",
    "open_source",
    "option_text",
    "report_failure",
]

import_costs.append(time.perf_counter() - _importing_since)
