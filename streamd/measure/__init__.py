"""Measures accuracy, delay and speed."""

from pathlib import Path

SAMPLE_MANIFEST = Path(__file__).with_name("sample.jsonl")
"""A short synthetic recording, made by scripts/fixtures/make_speech.py."""
