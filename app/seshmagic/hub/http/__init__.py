"""What every route shares: authentication, strict input, and errors."""
