"""Whether a file system's timestamps can tell one file from another."""

import os

from graphkey._base.blob import Stamp

# An image is made once, with whatever times and inode numbers its maker chose.
_IMAGE_FILE_SYSTEMS = frozenset(b"cramfs erofs iso9660 romfs squashfs udf".split())


def has_true_ctime(stamp: Stamp) -> bool:
    """Whether the kernel stamped the file when it was written, so that no other has this stamp."""
    # Reproducible images give every file one whole second, also when seen through an overlay.
    if stamp.ctime_ns % 1_000_000_000 == 0:
        return False
    if stamp.ctime_ns != stamp.mtime_ns:
        return True
    try:
        with open("/proc/self/mountinfo", "rb") as file:
            mounts = [line.partition(b" - ") for line in file]
    except OSError:
        return True
    device = f"{os.major(stamp.device)}:{os.minor(stamp.device)}".encode()
    return not any(
        place.split()[2] == device and kind.split()[0] in _IMAGE_FILE_SYSTEMS
        for place, _, kind in mounts
    )
