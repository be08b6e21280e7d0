"""What readers are built from: `Reader`, the recorders beneath it, and forgiving JSON."""
