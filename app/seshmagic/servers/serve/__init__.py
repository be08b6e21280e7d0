"""`seshmagic serve`: a small supervisor, and the worker processes that hold the hub."""
