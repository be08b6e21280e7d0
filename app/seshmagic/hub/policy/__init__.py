"""What a tenant decides: how long versions are kept, and which further secrets are removed."""
