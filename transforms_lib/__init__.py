"""The plain Python of shardwright, which never imports Beam."""
