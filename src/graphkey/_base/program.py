"""Which program graphkey is running inside."""

import contextlib
import functools
import os
import sys
import time

# The identity of the program that a builder works for.
acting_for: list[str] = []
_IMPORTED_NS = time.time_ns()


def program_name() -> str:
    """The script's or the module's name, as people call it."""
    main = sys.modules.get("__main__")
    if (spec := getattr(main, "__spec__", None)) and spec.name != "__main__":
        return str(spec.name).removesuffix(".__main__")
    return os.path.basename(getattr(main, "__file__", None) or "") or "python"


def program_identity() -> str:
    """Tells apart programs of one name too. A program given with `-c` is its own text."""
    if acting_for:
        return acting_for[-1]
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    before_arguments = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    return f"{sys.prefix} {script or before_arguments}"


@functools.cache
def began_ns() -> int:
    """A time before the program imported anything, as far as the system tells."""
    with contextlib.suppress(OSError, AttributeError), open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
        since_boot = (ticks + 1) / os.sysconf("SC_CLK_TCK")  # it is rounded down
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot
        return min(_IMPORTED_NS, time.time_ns() - int(age * 1e9))  # a fork is younger
    return _IMPORTED_NS
