"""Beam's own suites, with a driver and a list of exclusions for each SDK."""
