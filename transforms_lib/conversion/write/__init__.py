"""From planned shards to files. All the work on pixels happens here."""
