"""Diagnoses, reports and previews of the operators' state. No module here sends requests to the cluster."""
