"""Validation before the first write: the server-side dry run, the checks and the image probe."""
