"""What shapes a dataset between reading and planning: merging, renaming, filters, strata and duplicates."""
