"""Plays speech at a server for a long time, from outside, and judges how it held up."""
