"""Saves one revision of a run as a folder that can be reviewed without the hub."""
