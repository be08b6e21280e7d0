"""Recording of the agents that a command starts, and collection of their transcripts."""
