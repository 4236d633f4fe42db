"""The steps of `evaluate` as plain functions: from saved outputs and a source to figures."""
