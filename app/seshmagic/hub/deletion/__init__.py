"""Tombstones, and the erasure that follows them."""
