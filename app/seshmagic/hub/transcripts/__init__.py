"""Transcript bodies: receiving, storing and serving their versions."""
