"""SQL logic tests, and seeded random queries against DuckDB and against batch."""
