"""Unchanged programs on tiny random models, to see how many of them start without a trace."""
