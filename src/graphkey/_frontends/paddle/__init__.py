"""Paddle programs, read without importing paddle and without unpickling anything."""
