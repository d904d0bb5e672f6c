"""Pure functions that compute a plan from a release and the live objects."""
