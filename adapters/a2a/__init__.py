"""A2A 1.0, both ways. Only `agents` and `door` can be imported without the `a2a` extra."""
