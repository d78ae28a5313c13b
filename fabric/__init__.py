"""The engine. It knows nothing of Ray."""
