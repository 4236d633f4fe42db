"""What an earlier dataset offers a run: its ids, its sides and its finished shards."""
