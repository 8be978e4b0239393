"""`graphkey run` puts this folder first on PYTHONPATH, so that each Python starts here."""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    if "graphkey._hooks.finder" in sys.modules:
        sys.modules["graphkey._hooks.finder"].install_under_run()
    else:  # graphkey is only on the path, or this Python lacks it and is to say so
        finder = os.path.join(os.path.dirname(here), "finder.py")
        scope: dict[str, object] = {"__name__": "graphkey._hooks.finder"}
        with open(finder, "rb") as file:
            exec(compile(file.read() + b"\ninstall_under_run()", finder, "exec"), scope)

    # Then make way for the sitecustomize that this one hides.
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found, unused-ignore]  # noqa: F401
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


_start()
