"""The keyboard, the clipboard, the focus and notifications, on each desktop."""
