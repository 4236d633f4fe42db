"""The Beam pipelines: a module for each job, the stages that they are made of, how they are run, and the commands."""
