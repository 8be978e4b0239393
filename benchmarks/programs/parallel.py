"""One parallel function of Numba's."""

import json

import numba
import numpy as np


@numba.njit(parallel=True, cache=True)
def squares(x):
    total = 0.0
    for at in numba.prange(len(x)):
        total += x[at] ** 2
    return total


print(json.dumps({"answer": squares(np.arange(1000.0))}))
