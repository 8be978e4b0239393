"""A model's way through the cache: found, fetched or built, whole or in pieces."""
