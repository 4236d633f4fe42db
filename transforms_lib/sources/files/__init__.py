"""A source's files: listing them, reading them, and finding the image that a label means."""
