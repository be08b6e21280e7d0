"""Commands that read the hub's sessions."""
