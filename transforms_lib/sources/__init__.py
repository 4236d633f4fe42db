"""Files in, Samples out: the steps that all sources share, three bases, and in `formats` the sources themselves."""
