"""The reach command."""
