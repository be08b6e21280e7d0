"""Commands that manage one tenant, with an admin token."""
