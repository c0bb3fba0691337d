"""Counterfactuals, patches and swaps, beside plain transformers. docs/known-answers.md has the figures."""
