"""`--fetch`: from samples that name their images by URL to samples that name files."""
