"""Model families behind one contract, and the voice detector."""
