"""A Wayland client for the clipboard. `wl-copy` offers only one type, and keeps its data in a temporary file."""
