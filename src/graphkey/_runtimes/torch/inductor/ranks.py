"""Ranks that talk to each other while they compile."""

from types import FrameType

import torch


def collectives_so_far() -> int:
    """If a compile adds to it, a rank that hit would leave the others waiting."""
    if not _has_joined():
        return 0
    counted = 0
    for group in list(torch.distributed.distributed_c10d._world.pg_map):
        try:
            counted += group._get_sequence_number_for_group()
        except (RuntimeError, AttributeError):  # this kind of group does not count
            continue
    return counted


def is_in_a_collective(frame: FrameType) -> bool:
    innermost: str = frame.f_globals.get("__name__", "")
    places = ("torch.distributed.distributed_c10d", "torch._ops")
    return _has_joined() and innermost.startswith(places)


def _has_joined() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())
