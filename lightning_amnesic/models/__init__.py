"""A frozen model: loading and checking it, its sites, tokenising for it, running it, and caching its vectors."""
