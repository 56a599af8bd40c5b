"""How much of a shuffle between workers passes through the service."""
