"""The microphone, and speech typed where the cursor is."""
