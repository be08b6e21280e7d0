"""Commands for whoever runs the hub. They need its environment, and no token."""
