"""`graphkey selftest`: whether the cache is right on this machine's compilers and devices."""
