"""The pages that only a hub has, and what the others read from it."""
