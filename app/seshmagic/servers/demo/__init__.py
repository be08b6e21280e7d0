"""A throwaway hub, filled with made-up runs through the real producer."""
