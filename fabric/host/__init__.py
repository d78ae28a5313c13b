"""The one loop that claims an envelope, runs its handler and commits the outcome."""
