"""Reads inside one session: its rows, requests, relatives and capabilities."""
