"""Changes to a finished dataset that need no source: corrected labels, and pictures that are taken down."""
