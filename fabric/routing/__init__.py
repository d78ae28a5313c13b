"""The router: the agent that chooses a channel for a person's mail."""
