"""Speech typed where the cursor is."""
