"""Passes a room's captions on to Zoom and YouTube."""
