"""Splits a graph into pieces that can be compiled, and named, one by one."""
