"""Worker processes for a local run, and the parcels in which samples travel between them."""
