"""The stored dataset: its two formats, its manifest, and reading and verifying it."""
