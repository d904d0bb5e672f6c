"""The cluster lock, and the stages that execute a plan."""
