"""The producer: records runs on the machine where they happen, and replicates them."""
