"""Which streams are let in, and which of them run next."""
