"""Benchmarks of the native transforms, each beside what it replaces."""
