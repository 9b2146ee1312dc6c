"""Streams, endpointing, scheduling and the threads that run the models."""
