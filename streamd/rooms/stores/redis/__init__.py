"""Rooms in Redis, shared by any number of daemons."""
