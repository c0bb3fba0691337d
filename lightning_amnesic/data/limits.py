"""Input past these limits is refused before it can use much time or memory."""

MAX_LINE_CHARACTERS = 1_000_000
MAX_JSON_ARRAY_CHARACTERS = 500_000_000
MAX_SENTENCE_WORDS = 100_000
MAX_COLUMNS = 1_000
MAX_TREE_DEPTH = 500
MAX_CLASSES = 1_000
MAX_HELD_CLASSES = 200
MAX_BREAKDOWN_VALUES = 100

LONG_SENTENCE_WORDS = 200
"""Not a limit: more rows than this with no blank line are as likely to be a list of words as one sentence."""
LEAST_SENTENCES = 30
"""The fewest different texts or groups that a verdict is evaluated on."""
