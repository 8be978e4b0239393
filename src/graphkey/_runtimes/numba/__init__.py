"""Numba: functions, ufuncs, generalized ufuncs and C callbacks."""
