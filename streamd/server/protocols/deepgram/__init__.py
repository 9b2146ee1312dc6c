"""Deepgram's live and pre-recorded APIs."""
