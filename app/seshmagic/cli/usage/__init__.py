"""Commands that add up tokens."""
