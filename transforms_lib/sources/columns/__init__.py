"""From named values to a sample. The rows of tables and the records of shards are read alike."""
