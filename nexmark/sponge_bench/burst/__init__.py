"""NEXMark under bursts: Sponge's offloading against three baselines."""
