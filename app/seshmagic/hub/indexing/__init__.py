"""Derives from stored versions what reads, totals and search need. All of it can be rebuilt."""
