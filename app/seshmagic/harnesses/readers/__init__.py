"""One reader for each format in `formats.py`."""
