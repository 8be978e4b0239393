"""PyTorch locks a build's folder by making a file, which a killed process leaves there for good."""

import contextlib
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def in_turn(folder: str) -> Iterator[None]:
    """Holds a lock that ends with its process. Its file is empty unless its holder was killed."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if sys.platform != "win32":
                import fcntl

                file = stack.enter_context(open(os.path.join(folder, ".graphkey-lock"), "ab"))
                fcntl.flock(file, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a fork may have it open too
                stack.callback(file.truncate, 0)
                was_killed = os.fstat(file.fileno()).st_size
                file.truncate(1)
                if was_killed:
                    os.remove(os.path.join(folder, "lock"))
        yield
