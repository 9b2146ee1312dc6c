"""Rooms: a publisher's captions in a log that is stored, exported and forwarded."""
