"""Where artifacts are kept. docs/formats.md describes what is on disk."""
