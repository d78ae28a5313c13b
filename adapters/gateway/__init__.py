"""The gateway: the HTTP API, and the login in front of every door."""
