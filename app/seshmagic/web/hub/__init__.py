"""The pages that only a hub has."""
