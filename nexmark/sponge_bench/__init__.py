"""Benchmarks of Sponge. `python -m sponge_bench --help` lists them."""
