"""Claim the output, and make the written shards a dataset."""
