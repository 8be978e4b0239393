"""Holds direct mode to this: a candidate that holds gives what a fresh trace gives.

`programs` makes up programs, `changes` alters what they can reach, and `run` starts them.
"""
