"""Seeded faults and a real S3 server, for `make chaos`."""
