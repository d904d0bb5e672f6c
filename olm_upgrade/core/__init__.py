"""Errors, deadlines, concurrency, validation, YAML and redaction. It depends on no other package."""
