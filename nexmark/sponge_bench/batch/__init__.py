"""Beam Python pipelines in batch, on Sponge and on its peers."""
