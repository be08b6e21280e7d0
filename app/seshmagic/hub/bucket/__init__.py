"""Transcript bodies in S3-compatible storage. Rows in PostgreSQL say which objects count."""
