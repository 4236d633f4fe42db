"""A stored dataset back to the files of other tools, as plain functions. Each target is one module."""
