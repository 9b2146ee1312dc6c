"""Wyoming speech-to-text, for Home Assistant."""
