"""Judging whether a speaker has finished."""
