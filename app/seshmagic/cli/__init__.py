"""The `seshmagic` command."""
