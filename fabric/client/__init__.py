"""Sending work and following it."""
