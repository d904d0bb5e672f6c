"""OLM's releases: their versions, sources and known defects."""
