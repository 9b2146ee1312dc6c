"""One stream, from its bytes to its events."""
