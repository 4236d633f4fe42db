"""What a source is, and the bases that most sources are built on."""
