"""How a pipeline is run: runners, clusters, faults, progress and the package that workers install."""
