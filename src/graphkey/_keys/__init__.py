"""From a model to its key: the shortcuts to its digests, and what else a key holds."""
