"""Reports over the history: each is one scan of its files."""
