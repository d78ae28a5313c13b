"""The directory: who can be reached, under which aliases, and what they have agreed to."""
