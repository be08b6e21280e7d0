"""Runs the hub's background work through arq. The work itself is rows in PostgreSQL."""
