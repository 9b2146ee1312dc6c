"""This machine's microphone."""
