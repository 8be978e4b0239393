"""Reaches each kind of thing that Numba freezes into code."""

import constants
import numba
import numpy as np
from constants import ORIGIN, RECORD, TABLE, Mode, callee, inlined, jitable, lowered, overloaded

closure = constants.make(116)


@numba.njit(cache=True)
def values(x):
    return x * constants.PAIR[1][0] + TABLE[0, 1] + ORIGIN.a + RECORD[0].b + Mode.FAST.value


@numba.njit(cache=True)
def calls(x, function):
    return callee(x) + inlined(x) + closure(x) + function(x) + constants.each(x)


@numba.njit(cache=True)
def extended(x):
    return jitable(x) + overloaded(x) + lowered(x)


@numba.cfunc("f8(f8)", cache=True)
def callback(x):
    return x + 117 + constants.K


@numba.guvectorize(["void(f8[:], f8[:])"], "(n)->()", cache=True)
def row(x, out):
    out[0] = x[0] * 118


def answers():
    functions = values(2.0), calls(2.0, constants.passed), extended(2.0)
    return [*functions, callback.ctypes(2.0), float(row(np.ones(2)))]
