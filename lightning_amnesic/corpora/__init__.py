"""The files of the built-in sample corpus, for `importlib.resources`."""
