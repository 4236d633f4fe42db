"""A module or a folder for each format. `transforms_lib.registry` lists them."""
