"""Rooms: one speaker's captions, stored, and passed on to any number of viewers."""
