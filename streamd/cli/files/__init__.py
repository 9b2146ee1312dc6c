"""How `streamd transcribe` finds its inputs, names their results, and works through them."""
