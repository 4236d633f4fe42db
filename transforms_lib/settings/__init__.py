"""How a setting is declared, and each command's settings. Nothing heavy is imported, so that `--help` is quick."""
