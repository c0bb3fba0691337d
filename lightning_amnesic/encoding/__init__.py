"""Sentences to vectors: the backbone, piece alignment, batching and the cache."""
