"""The table of who is up, how fast and how reliable."""
