"""Tells voices apart: an embedding of each phrase, and the clusters that those fall into."""
