"""Reads of published inventories. They never capture, reconstruct or call a hub."""
