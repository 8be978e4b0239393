"""Native extensions that a program builds with ninja while it runs."""
