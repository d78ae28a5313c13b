"""Everything that must survive, in Redis. The only importer of the Redis client."""
