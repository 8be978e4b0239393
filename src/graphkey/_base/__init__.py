"""What every layer uses: errors, hashing, bytes that stay in files, safe writing and settings."""
