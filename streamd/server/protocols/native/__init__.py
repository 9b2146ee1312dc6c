"""streamd's own protocol."""
