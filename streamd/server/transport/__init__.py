"""Carries bytes to and from clients, and keeps any one of them from costing the others."""
