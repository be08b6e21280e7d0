"""PostgreSQL: connections, keys, locks and migrations."""
