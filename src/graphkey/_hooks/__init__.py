"""Puts runtimes through the cache, in programs that ask for it and in unchanged ones."""
