"""Processes: Ray actors, the local Ray and the private Redis. The only importer of Ray."""
