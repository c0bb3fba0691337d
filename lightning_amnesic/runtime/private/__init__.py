"""Every use of a private API of another library, a file for each. A test fails when one of them moves."""
