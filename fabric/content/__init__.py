"""What a message says on one channel in one language. Pure functions."""
