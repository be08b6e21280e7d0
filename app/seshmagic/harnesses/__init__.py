"""One reader per harness, into one event model. No database, no network."""
