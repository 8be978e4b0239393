"""What `program.py` reaches in another module. The oracle changes each number from 100 up."""

import collections
import enum

import numba
import numpy as np
from numba.extending import intrinsic, overload, register_jitable

K, PAIR, TABLE = 101, (1, (102, 2.0)), np.array([[1.0, 103.0], [2.0, 3.0]])
Point = collections.namedtuple("Point", "a b")
ORIGIN = Point(104, 1)
RECORD = np.array([(1, 105.0)], [("a", "i4"), ("b", "f8")])
SETTINGS = {"typing": 106}


class Mode(enum.IntEnum):
    FAST = 107


@numba.njit(cache=True)
def callee(x, by=108):
    return x * by + K


@numba.njit(inline="always")
def inlined(x):
    return x + 109


@register_jitable
def jitable(x):
    return x + 110


def overloaded(x):
    raise NotImplementedError


@overload(overloaded)
def _overloaded(x):
    chosen = SETTINGS["typing"] + 111
    return lambda x: x * chosen + 112


@intrinsic
def lowered(context, x):
    return x(x), lambda target, builder, sig, given: builder.fadd(given[0], given[0].type(113))


@numba.vectorize(["f8(f8)"])
def each(x):
    return x + 114


@numba.njit
def passed(x):
    return x - 115


def make(closed):
    return numba.njit(lambda x: x * closed)
