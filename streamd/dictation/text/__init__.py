"""From recognised words to edits of a text. No I/O."""
