"""The daemon: WebSocket and HTTP on one port."""
