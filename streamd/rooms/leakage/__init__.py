"""Keeps a voice out of its neighbours' microphones, when each is a connection of its own."""
