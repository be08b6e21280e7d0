"""What sessions, runs and whole fleets spent, with each request counted once."""
