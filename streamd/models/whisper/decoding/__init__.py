"""One stream's logic. It does no I/O: its routines yield requests for the network."""
