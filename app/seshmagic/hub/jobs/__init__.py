"""Background work, kept as rows that commit with the change that causes them."""
