"""Measures Sponge with more data than memory, with much state, and over a long time."""
