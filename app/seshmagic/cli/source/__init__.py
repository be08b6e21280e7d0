"""Commands that work on this machine's own transcripts and runs."""
