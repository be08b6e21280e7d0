"""Wire types, hashes and limits, shared by the hub and its clients. No I/O."""
