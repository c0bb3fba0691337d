"""Vectors to an eraser, and checks on it. Nothing here knows a model, Lightning or a logger."""
