"""Benchmarks of the scheduler, and of planning by profile."""
