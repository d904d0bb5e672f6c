"""The operators' state in the cluster, as immutable data, and the modules that read it."""
