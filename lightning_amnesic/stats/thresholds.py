"""The thresholds that both the erasure code and the verdict apply.

A probe's advantage is the share of a constant predictor's loss that the probe saves.
"""

MOST_LEFT = 0.05
"""Erasure passes its audit if a linear probe keeps at most this share of the advantage that it had before."""
LEAST_ENCODED = 0.02
"""A property counts as encoded if a linear probe's advantage is at least this."""
LEAST_AUDITED = 50
"""The fewest labelled vectors that an audit needs. A study counts only those outside the commonest class."""
LEAST_FREE = 0.02
"""A contrast between a property's values can be told apart from the covariates (the variables held fixed) if they
leave at least this share of its variance unexplained."""
