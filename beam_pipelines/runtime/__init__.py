"""How a pipeline is run: runners, clusters, a job's outcome, progress and the package that workers install."""
