"""Every use of another library's private API, a file for each library. `tests/test_private.py` fails when one moves."""
