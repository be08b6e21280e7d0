"""The `/api/v1` routes of a source, for tools that do not embed the Python API."""
