"""Puts the hub and the local server together from their parts."""
