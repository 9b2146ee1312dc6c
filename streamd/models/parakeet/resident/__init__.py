"""Parakeet on a GPU. Audio goes up and tokens come down, and all that lies between stays on the device."""
