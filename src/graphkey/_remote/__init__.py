"""Entries on their way between machines: signatures, remotes and bundles."""
