"""Benchmarks of deterministic mode, on the inverted index from Kafka to Kafka."""
