"""What the built-in runtimes share besides `graphkey.plugin`. Any release may change it.

This module holds what a hit uses. The modules inside it are slower to import.
"""

import graphkey.plugin  # noqa: F401  # first, as it times the imports that both need
from graphkey._base import intel, log
from graphkey._base.atomic import whole_file
from graphkey._base.blob import Blob, FileBlob, MemoryBlob, Reader, Stamp, Stored
from graphkey._base.digest import ESCAPED, content_digests, encode, hex_digest, tagged
from graphkey._base.errors import (
    GraphkeyError,
    UnsupportedVersionError,
    UsageError,
    changed_while_read,
    missing_extra,
    one_line,
    refuse_near_miss,
    unknown_name,
)
from graphkey._base.failures import Transient, Unreadable, Unsavable, shortage
from graphkey._base.hardware import BASELINE, check_baseline, float_mode, on_baseline
from graphkey._base.intel import VIRTUAL_DEVICES, describe_device
from graphkey._base.interruptions import interruptible
from graphkey._base.patches import unpatched
from graphkey._base.paths import temporary_folder, utf8_path
from graphkey._base.program import program_name
from graphkey._base.resources import collector_paused, usable_cores
from graphkey._base.settings import Settings
from graphkey._base.threads import spare
from graphkey._base.timing import UntilSaving
from graphkey._base.units import format_shape, parse_flag
from graphkey._core.differences import differences
from graphkey._core.jit import Act
from graphkey._core.process import ProcessCache
from graphkey._core.progress import compiling
from graphkey._core.report import is_recording, report, seconds_inside, tell_of_a_trace
from graphkey._core.start import look_up, start
from graphkey._models.backends.optional import Recipe
from graphkey._models.backends.request import Amend, check_inputs
from graphkey._models.backends.required import Details
from graphkey._models.caching.job import ModelJob
from graphkey._models.caching.result import Result
from graphkey._models.caching.served import Served
from graphkey._models.caching.snapshot import Snapshot
from graphkey._models.formats.frontend import Traits
from graphkey._models.formats.registry import find_frontend
from graphkey._models.formats.source import IN_MEMORY, LFS_POINTER
from graphkey._models.identity.summary import Summary
from graphkey._store.manifest import without_free_text
from graphkey._version import __version__

__all__ = [
    "BASELINE",
    "ESCAPED",
    "IN_MEMORY",
    "LFS_POINTER",
    "VIRTUAL_DEVICES",
    "Act",
    "Amend",
    "Blob",
    "Details",
    "FileBlob",
    "GraphkeyError",
    "MemoryBlob",
    "ModelJob",
    "ProcessCache",
    "Reader",
    "Recipe",
    "Result",
    "Served",
    "Settings",
    "Snapshot",
    "Stamp",
    "Stored",
    "Summary",
    "Traits",
    "Transient",
    "Unreadable",
    "Unsavable",
    "UnsupportedVersionError",
    "UntilSaving",
    "UsageError",
    "__version__",
    "changed_while_read",
    "check_baseline",
    "check_inputs",
    "collector_paused",
    "compiling",
    "content_digests",
    "describe_device",
    "differences",
    "encode",
    "find_frontend",
    "float_mode",
    "format_shape",
    "hex_digest",
    "intel",
    "interruptible",
    "is_recording",
    "log",
    "look_up",
    "missing_extra",
    "on_baseline",
    "one_line",
    "parse_flag",
    "program_name",
    "refuse_near_miss",
    "report",
    "seconds_inside",
    "shortage",
    "spare",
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
