"""Triton: its kernels, what its autotuner chose, and its native helper modules."""
