"""Sends native transcripts straight to a hub, and remembers what it has sent."""
