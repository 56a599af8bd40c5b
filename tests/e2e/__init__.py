"""End-to-end tests, which run Python pipelines on the program at $SPONGE_BIN."""
