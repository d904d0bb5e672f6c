"""Pure functions on Kubernetes objects: normalize, merge, diff and patch."""
