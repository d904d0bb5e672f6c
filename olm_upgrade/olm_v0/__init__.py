"""Install, upgrade, roll back and uninstall OLM v0 itself."""
