"""The modules that read the state from the cluster. They write nothing."""
