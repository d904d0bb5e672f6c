"""The state of the OLM installation: its version, its health and its record."""
