"""Whisper as a streaming model. docs/whisper.md explains the method."""
