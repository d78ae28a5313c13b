"""The Model Context Protocol, both ways: our agents as its tools, and its servers as ours."""
