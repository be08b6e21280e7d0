"""The health of each installation, as the hub sees it."""
