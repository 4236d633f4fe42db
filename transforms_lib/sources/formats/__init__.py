"""A module or a folder for each format. `transforms_lib.settings.registry` lists them."""
