"""Running a batch through the model: with hooks, or in a faster way that gives the same vectors."""
