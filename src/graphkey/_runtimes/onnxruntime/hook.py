"""Changes onnxruntime's classes in place, which reaches subclasses and earlier imports too."""

import time
from typing import Any

import onnxruntime

from graphkey._models.formats.source import IN_MEMORY
from graphkey._runtimes.onnxruntime import calls
from graphkey.plugin import Patch, Patches, Subject, check_version, report_failure


def install() -> None:
    check_version("onnxruntime", onnxruntime.__version__, "1.24", "1.32", checked_by="onnxruntime")
    PATCHES.install()


def _create(plain: Any, session: Any, *arguments: Any, **named: Any) -> None:
    began = time.perf_counter()
    try:  # late, as it may be this module whose import of onnxruntime brought us here
        from graphkey._runtimes.onnxruntime import session as ours
    except ImportError as error:
        failure = error
    else:
        ours.PlainSession.cache_result = ours.InferenceSession.__dict__["cache_result"]
        return ours.create_through_cache(session, *arguments, **named)
    plain(session, *arguments, **named)
    subject = Subject(str(session._model_path or IN_MEMORY), "onnxruntime")
    return report_failure(failure, None, subject, began).value


PATCHES = Patches(
    "onnxruntime",
    Patch(calls.PlainSession.__module__, "InferenceSession._create_inference_session", _create),
    *(
        Patch("onnxruntime.capi._pybind_state", f"SessionOptions.{name}", watched)
        for name, watched in calls.WATCHED.items()
    ),
)
