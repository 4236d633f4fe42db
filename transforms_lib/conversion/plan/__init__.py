"""From the samples to the plan: classes, vocabulary, and the shards of every split."""
