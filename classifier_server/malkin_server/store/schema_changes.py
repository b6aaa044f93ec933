"""More tables."""
