"""Every Python that a test starts runs this first. The collector would take half the time of loading Beam."""

import atexit
import gc
import sys

gc.set_threshold(200_000, 50, 100)  # as the command has it


@atexit.register
def spare_the_last_collection():
    if "torch" not in sys.modules:  # whose extensions would report leaks
        gc.freeze()
