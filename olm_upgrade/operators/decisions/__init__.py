"""Pure functions that choose actions from the cluster state. They make no API requests."""
