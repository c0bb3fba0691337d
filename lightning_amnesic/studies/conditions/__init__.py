"""The conditions that a study can run, a file for each kind."""
