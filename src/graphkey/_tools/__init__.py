"""The graph tools: diff, dedup, dot and convert."""
