"""Counterfactuals: each text again, with the property changed. `sources.py` chooses where they come from."""
