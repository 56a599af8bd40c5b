"""Benchmarks of Beam Python pipelines on Sponge and on its peers."""
