"""What the pages need to show a source's own inventory and archive."""
