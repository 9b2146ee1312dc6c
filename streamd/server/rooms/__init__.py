"""Rooms as a daemon serves them: their routes, and their viewers' connections."""
