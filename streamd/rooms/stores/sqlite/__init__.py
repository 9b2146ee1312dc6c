"""Rooms in one SQLite file, for one daemon."""
