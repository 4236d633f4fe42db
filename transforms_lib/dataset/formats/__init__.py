"""A writer and a reader for each format of shard."""
