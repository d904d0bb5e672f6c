"""Read patch files and kustomizations, and merge them with the stored options."""
