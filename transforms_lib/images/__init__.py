"""Decoding, geometry, transforms and encoding."""
