"""Compiles many models ahead of time, here or on a cluster."""
