"""Channels as agents."""
