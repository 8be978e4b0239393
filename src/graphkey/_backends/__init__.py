"""One small protocol, and a backend for each compiler. Each is imported only when it is used."""
