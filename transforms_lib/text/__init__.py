"""Captions to words, and words to numbers."""
