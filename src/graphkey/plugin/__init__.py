"""All that a runtime's package needs. docs/writing-a-runtime.md describes it.

This module holds what a hit uses. The modules inside it are slower to import.
"""

import time

_importing_since = time.perf_counter()

from graphkey._base import intel, log
from graphkey._base.atomic import whole_file
from graphkey._base.blob import Blob, FileBlob, MemoryBlob, Reader, Stored
from graphkey._base.digest import ESCAPED, content_digests, encode, file_digest, hex_digest, tagged
from graphkey._base.errors import (
    GraphkeyError,
    ModelError,
    UncacheableError,
    UnsupportedVersionError,
    UsageError,
    changed_while_read,
    check_version,
    missing_extra,
    one_line,
    refuse_near_miss,
    unknown_name,
)
from graphkey._base.failures import OwnError, Transient, Unreadable, Unsavable, shortage
from graphkey._base.hardware import BASELINE, check_baseline, cpu, float_mode, on_baseline
from graphkey._base.intel import VIRTUAL_DEVICES, describe_device
from graphkey._base.paths import temporary_folder, utf8_path
from graphkey._base.resources import collector_paused, usable_cores
from graphkey._base.settings import Settings
from graphkey._base.timing import UntilSaving
from graphkey._base.units import format_shape, parse_flag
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
from graphkey._core.patches import Patch, Patches, unpatched
from graphkey._core.process import ProcessCache
from graphkey._core.recording import carry
from graphkey._core.report import (
    import_costs,
    is_recording,
    report,
    seconds_inside,
    tell_of_a_trace,
)
from graphkey._core.start import intercept, look_up, obtain, report_failure, start
from graphkey._models.backends.backend import Backend, Details
from graphkey._models.backends.protocols import (
    Exporting,
    Keying,
    Planning,
    Proving,
    Recipe,
    Sampling,
    Splitting,
)
from graphkey._models.backends.request import Amend, Request, check_inputs
from graphkey._models.caching.job import HookedJob, ModelJob
from graphkey._models.caching.result import Result
from graphkey._models.caching.served import Served
from graphkey._models.caching.snapshot import Snapshot
from graphkey._models.formats.frontend import Frontend, Traits
from graphkey._models.formats.registry import find_frontend, open_source
from graphkey._models.formats.source import IN_MEMORY, LFS_POINTER, Source
from graphkey._models.identity.summary import Summary
from graphkey._store.entries import Entry
from graphkey._store.manifest import Manifest, without_free_text
from graphkey._version import __version__

__all__ = [
    "BASELINE",
    "ESCAPED",
    "IN_MEMORY",
    "LFS_POINTER",
    "VIRTUAL_DEVICES",
    "Act",
    "Amend",
    "Backend",
    "Blob",
    "Completed",
    "Conditions",
    "Cost",
    "Details",
    "Draft",
    "Entry",
    "Exporting",
    "FileBlob",
    "Frontend",
    "GraphkeyError",
    "HookedJob",
    "IndexedJob",
    "Jit",
    "Job",
    "Key",
    "Keying",
    "Manifest",
    "MemoryBlob",
    "Mismatch",
    "ModelError",
    "ModelJob",
    "Outcome",
    "OwnError",
    "Patch",
    "Patches",
    "Planning",
    "ProcessCache",
    "Proving",
    "Reader",
    "Reason",
    "Recipe",
    "Request",
    "Result",
    "Sampling",
    "Served",
    "Settings",
    "Snapshot",
    "Source",
    "Splitting",
    "Stored",
    "Subject",
    "Summary",
    "Traits",
    "Transient",
    "UncacheableError",
    "Unreadable",
    "Unsavable",
    "UnsupportedVersionError",
    "UntilSaving",
    "UsageError",
    "Verdict",
    "__version__",
    "carry",
    "changed_while_read",
    "check_baseline",
    "check_inputs",
    "check_version",
    "collector_paused",
    "content_digests",
    "cpu",
    "describe_device",
    "differences",
    "encode",
    "environment",
    "file_digest",
    "find_frontend",
    "float_mode",
    "format_shape",
    "hex_digest",
    "intel",
    "intercept",
    "is_recording",
    "log",
    "look_up",
    "missing_extra",
    "obtain",
    "on_baseline",
    "one_line",
    "open_source",
    "option_text",
    "parse_flag",
    "refuse_near_miss",
    "report",
    "report_failure",
    "seconds_inside",
    "shortage",
    "start",
    "tagged",
    "tell_of_a_trace",
    "temporary_folder",
    "unknown_name",
    "unpatched",
    "usable_cores",
    "utf8_path",
    "whole_file",
    "without_free_text",
]

import_costs.append(time.perf_counter() - _importing_since)
