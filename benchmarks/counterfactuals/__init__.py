"""Counterfactuals, patches and swaps, beside plain transformers. docs/counterfactuals.md has the figures."""
