"""The suites, baselines and load generators of scripts/benchmark.py."""
