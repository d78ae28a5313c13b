"""The HTTP transport that channel adapters share."""
