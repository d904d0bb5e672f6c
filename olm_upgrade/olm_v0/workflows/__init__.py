"""Top-level commands. `apply`, `rollback` and `uninstall` each build a plan, and `runner` executes it."""
